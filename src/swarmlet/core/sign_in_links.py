"""Single-use sign-in links for the dashboard. Creating one requires only the operator key, not a server."""

import hmac
import secrets

from swarmlet.core import clock

LINK_TTL_MINUTES = 15


def format_sign_in_message(url: str, operator_key: str) -> str:
    link = create_sign_in_link(url, operator_key)
    return f"To sign in to the dashboard, once and within {LINK_TTL_MINUTES} minutes: {link}"


def create_sign_in_link(url: str, operator_key: str) -> str:
    """The code is in the URL fragment, so proxies do not log it and link previews do not consume it."""
    claim = f"{clock.now_ms() + LINK_TTL_MINUTES * 60_000}.{secrets.token_hex(4)}"
    return f"{url.rstrip('/')}/sign-in#{claim}.{compute_signature(operator_key, 'link', claim)}"


def get_code_expiry(code: str, operator_key: str) -> int:
    """Return the expiry in epoch milliseconds, or 0 if `code` was not signed with `operator_key`."""
    claim, _, signature = code.rpartition(".")
    is_valid = hmac.compare_digest(signature.encode(), compute_signature(operator_key, "link", claim).encode())
    return int(claim.partition(".")[0]) if is_valid else 0


def compute_signature(key: str, purpose: str, text: str) -> str:
    return hmac.digest(key.encode(), f"{purpose}:{text}".encode(), "sha256")[:16].hex()
