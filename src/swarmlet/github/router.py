"""Decides what a delivery asks for, and whether its sender is trusted."""

import re
from dataclasses import dataclass

from swarmlet.core.settings import Settings
from swarmlet.github.models import Delivery, Purpose, User

COMMENT_MARKER = "<!-- swarmlet:"
"""Starts each comment and pull request that the server writes. The token may be a trusted person's."""

_TRUSTED_ASSOCIATIONS = ("OWNER", "MEMBER", "COLLABORATOR")
_CODE_OR_QUOTATION = re.compile(r"^ {0,3}```.*?(?:^ {0,3}```|\Z)|`[^`\n]*`|^ {0,3}>[^\n]*", re.DOTALL | re.MULTILINE)
_MENTION = re.compile(r"(?<![\w@/.-])@([\w-]++)(?!/)", re.ASCII)


@dataclass(frozen=True)
class TaskRequest:
    purpose: Purpose
    action_text: str
    """What the sender did, for the task's first sentence."""
    needs_earlier_work: bool = False
    """Whether it counts only on a pull request that the swarm has worked on."""


@dataclass(frozen=True)
class Cancellation:
    purpose: Purpose
    config_key: str
    """The config key whose value `false` disables it."""


def route_delivery(delivery: Delivery, settings: Settings) -> TaskRequest | Cancellation | None:
    payload = delivery.payload
    content = payload.review or payload.comment or delivery.item
    if not (delivery.item and content):
        return None
    is_own_content = (content.body or "").startswith(COMMENT_MARKER) or is_bot(payload.sender, settings)
    is_mention = not is_own_content and has_mention(content.body or "", settings)
    label = payload.label.name.lower() if payload.label else None
    match delivery.event_type, payload.action:
        case "issues" | "pull_request", "assigned" if is_bot(payload.assignee, settings):
            return TaskRequest("work", "assigned you to")
        case "issues" | "pull_request", "unassigned" if is_bot(payload.assignee, settings):
            return Cancellation("work", "github.cancelOnUnassign")
        case "pull_request", "review_requested" if is_bot(payload.requested_reviewer, settings):
            return TaskRequest("review", "requested your review of")
        case "pull_request", "review_request_removed" if is_bot(payload.requested_reviewer, settings):
            return Cancellation("review", "github.cancelOnReviewRequestRemoved")
        case "issues" | "pull_request", "labeled" if label in _parse_list(settings.github_event_labels):
            return TaskRequest("review", f"requested your review, with the label `{label}`, of")
        case "issues" | "pull_request", "opened" if is_mention:
            return TaskRequest("work", "mentioned you in")
        case "issue_comment" | "pull_request_review_comment", "created" if is_mention and payload.comment:
            return TaskRequest("comment", "mentioned you in a comment on")
        case "pull_request_review", "submitted" if payload.review and not is_own_content:
            if is_mention or payload.sender.type != "Bot":
                action_text = f"submitted a review ({payload.review.state.lower()}) of"
                return TaskRequest("comment", action_text, needs_earlier_work=not is_mention)
    return None


def is_trusted(delivery: Delivery, settings: Settings) -> bool:
    payload, item = delivery.payload, delivery.item
    allowed_logins = _parse_list(settings.github_allowed_senders)
    if payload.sender.login.lower() in allowed_logins:
        return True
    if not (content := payload.review or payload.comment or item):
        return False
    author = content.user.login.lower() if content.user else None
    # These actions need triage rights, except when an issue template or CODEOWNERS acts in the author's name.
    is_triage = content is item and payload.action in ("assigned", "labeled", "review_requested")
    if is_triage and payload.sender.type != "Bot" and payload.sender.login.lower() != author:
        return True
    return content.author_association in _TRUSTED_ASSOCIATIONS or author in allowed_logins


def is_bot(user: User | None, settings: Settings) -> bool:
    return user is not None and user.login.lower().removesuffix("[bot]") in _get_bot_names(settings)


def has_mention(text: str, settings: Settings) -> bool:
    """A mention in code or in a quotation does not count, so that quoting a request does not repeat it."""
    return not _get_bot_names(settings).isdisjoint(_MENTION.findall(_CODE_OR_QUOTATION.sub(" ", text).lower()))


def _get_bot_names(settings: Settings) -> set[str]:
    names = _parse_list(f"{settings.github_bot_name},{settings.github_bot_aliases}")
    return {name.removeprefix("@").removesuffix("[bot]") for name in names}


def _parse_list(setting: str) -> set[str]:
    return {entry.strip().lower() for entry in setting.split(",")} - {""}
