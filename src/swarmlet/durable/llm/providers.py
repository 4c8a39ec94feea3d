"""Selects the API for a model. API keys come from the swarm's config, and URLs only from `Settings`."""

from dataclasses import dataclass
from typing import Any, Literal

from swarmlet.core.errors import InvalidError, SwarmError
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.swarm.budgets.models import TokenCounts
from swarmlet.swarm.config.repository import get_config_value

OPENAI_URL = "https://api.openai.com/v1"


class ModelError(SwarmError):
    status = 502
    default_code = "model_failed"


class RequestRejectedError(ModelError):
    """The API rejected the request as invalid, with status 400 or 422."""


@dataclass(frozen=True)
class Provider:
    api: Literal["anthropic", "openai"]
    """The client is the module `<api>_api` of this package."""
    url: str
    key: str


@dataclass(frozen=True)
class CompletionRequest:
    model: str
    prompt: str
    system: str | None
    max_tokens: int | None
    schema: dict[str, Any] | None
    """The JSON Schema that the API enforces on the reply."""


@dataclass
class CompletionUsage:
    """An API client sets these fields as the reply arrives, so they are also known for a reply that fails."""

    tokens: TokenCounts | None = None
    """None until the API has accepted the request. All zero if it reports no usage."""
    cost_usd: float | None = None


def resolve_provider(tx: Transaction, services: Services, model: str, agent_id: str | None) -> Provider:
    settings = services.settings

    def get_api_key(name: str) -> str | None:
        return get_config_value(tx, services, name, agent_id)

    if model.startswith("claude-") and (anthropic_key := get_api_key("ANTHROPIC_API_KEY")):
        return Provider("anthropic", settings.anthropic_url, anthropic_key)
    if settings.openai_url:
        # A self-hosted server may need no key, but the library requires one.
        return Provider("openai", settings.openai_url, get_api_key("OPENAI_API_KEY") or "none")
    name, url = ("OPENROUTER_API_KEY", settings.openrouter_url) if "/" in model else ("OPENAI_API_KEY", OPENAI_URL)
    if model.startswith("claude-"):
        name = "ANTHROPIC_API_KEY"
    if api_key := get_api_key(name):
        return Provider("openai", url, api_key)
    raise InvalidError(f"The model `{model}` needs {name} in the swarm's config. A lead can set it.", code="no_key")


def build_api_error(status: int | None, message: str) -> ModelError:
    if status is None:
        return ModelError(f"The model's API could not be reached: {message}")
    return (RequestRejectedError if status in (400, 422) else ModelError)(
        f"The model's API returned status {status}: {message[:1000]}"
    )


def build_incomplete_reply_error(reason: str | None) -> ModelError:
    hint = " Increase `maxTokens`." if reason in ("max_tokens", "length") else ""
    return ModelError(f"The model did not finish its reply ({reason}).{hint}")
