"""Authenticates bearer tokens (the operator key, agent tokens and run tokens) and dashboard sessions."""

import base64
import hashlib
import hmac
import secrets

from sqlalchemy import bindparam, delete, insert, or_, select, update

from swarmlet.core import clock
from swarmlet.core.errors import UnauthorizedError
from swarmlet.core.identity import OPERATOR, Caller, Role
from swarmlet.core.sign_in_links import compute_signature, get_code_expiry
from swarmlet.storage.database import Database, Transaction
from swarmlet.storage.statements import Statement, Upsert
from swarmlet.swarm.agents.repository import build_unknown_agent_error
from swarmlet.swarm.agents.tables import agent_tokens, agents, sign_ins

IDENTITIES_CHANGED = "identities"
"""Notified when an agent's token or role changes."""

_SELECT_IDENTITY = select(agents.c.id, agents.c.is_lead)
_SELECT_IDENTITY_BY_ID = _SELECT_IDENTITY.where(agents.c.id == bindparam("identifier"))
_SELECT_IDENTITY_BY_TOKEN = _SELECT_IDENTITY.add_columns(agent_tokens.c.token_hash).where(
    agents.c.id == agent_tokens.c.agent_id,
    or_(*(column == bindparam("identifier") for column in agent_tokens.c["token_hash", "harness_token_hash"])),
)
_UPSERT_TOKEN = Upsert(agent_tokens, update_columns=("token_hash", "harness_token_hash", "created_at"))
_LOCK_TOKEN_HASH = select(agent_tokens.c.token_hash).where(agent_tokens.c.agent_id == bindparam("id")).with_for_update()
_UPDATE_TOKEN = update(agent_tokens).where(agent_tokens.c.agent_id == bindparam("id"))
_SELECT_TOKEN_TIMES = select(agent_tokens.c.agent_id, agent_tokens.c.created_at)
_DELETE_TOKEN = delete(agent_tokens).where(agent_tokens.c.agent_id == bindparam("id"))


def issue_token(tx: Transaction, agent_id: str) -> str:
    """Replace the agent's token and return the new one. Only its hash is stored."""
    token = f"swa_{secrets.token_urlsafe(32)}"
    tx.run(
        _UPSERT_TOKEN, agent_id=agent_id, token_hash=_hash_token(token), harness_token_hash=None, created_at=clock.now()
    )
    tx.notify(IDENTITIES_CHANGED)
    return token


def revoke_token(tx: Transaction, agent_id: str) -> bool:
    tx.notify(IDENTITIES_CHANGED)
    return tx.run(_DELETE_TOKEN, id=agent_id) > 0


def get_token_issue_times(tx: Transaction) -> dict[str, str]:
    return {row["agent_id"]: row["created_at"] for row in tx.all(_SELECT_TOKEN_TIMES)}


class Authenticator:
    def __init__(self, database: Database, operator_key: str) -> None:
        self._database = database
        self._operator_key = operator_key.encode()
        self._run_callers: dict[str, Caller] = {}

    async def authenticate_token(self, token: str | None, agent_id: str | None) -> Caller:
        """Return the caller for `token`. `agent_id` applies only to the operator key, which then acts as that agent."""
        if not token:
            raise UnauthorizedError("Send `Authorization: Bearer` with an agent's token or the operator key.")
        if hmac.compare_digest(token.encode(), self._operator_key):
            return await self.get_agent_caller(agent_id) if agent_id else OPERATOR
        if caller := self._run_callers.get(token) or await self._database.lookup_cached(
            IDENTITIES_CHANGED,
            ("token", token),
            lambda tx: _find_caller(tx, _SELECT_IDENTITY_BY_TOKEN, _hash_token(token)),
        ):
            return caller
        raise UnauthorizedError("This token is unknown, or was revoked. The operator can issue a new one.")

    async def get_agent_caller(self, agent_id: str) -> Caller:
        """Return the caller that the operator uses to act as `agent_id`."""
        if caller := await self._database.lookup_cached(
            IDENTITIES_CHANGED, agent_id, lambda tx: _find_caller(tx, _SELECT_IDENTITY_BY_ID, agent_id)
        ):
            return caller
        raise build_unknown_agent_error(agent_id)

    def issue_harness_token(self, tx: Transaction, agent_id: str) -> str:
        """Return a second token for `agent_id`. It is the same in each call, and is revoked with the agent's token."""
        token_hash = tx.scalar(_LOCK_TOKEN_HASH, id=agent_id)
        digest = hmac.digest(self._operator_key, f"harness:{token_hash}".encode(), "sha256")
        token = f"swa_{base64.urlsafe_b64encode(digest).decode().rstrip('=')}"
        tx.run(_UPDATE_TOKEN, id=agent_id, harness_token_hash=_hash_token(token))
        return token

    def issue_run_token(self, caller: Caller) -> str:
        """Return an in-memory token that authenticates as `caller` on this server until `revoke_run_token`."""
        token = f"swr_{secrets.token_hex(24)}"
        self._run_callers[token] = caller
        return token

    def revoke_run_token(self, token: str) -> None:
        del self._run_callers[token]


def _find_caller(tx: Transaction, query: Statement, identifier: str) -> Caller | None:
    if (row := tx.first(query, identifier=identifier)) is None:
        return None
    role = Role.LEAD if row["is_lead"] else Role.WORKER
    return Caller(row["id"], role, has_agent_token=row.get("token_hash") == identifier)


def _hash_token(token: str) -> str:
    # Tokens have 256 random bits, so a slow hash is unnecessary.
    return hashlib.sha256(token.encode()).hexdigest()


DASHBOARD_SESSION_SECONDS = 7 * 24 * 3600

_c = sign_ins.c
_INSERT_SIGN_IN = insert(sign_ins)
_SELECT_SIGN_IN_EXPIRY = select(_c.expires_at).where(_c.digest == bindparam("digest"))
_DELETE_SIGN_IN = delete(sign_ins).where(_c.digest == bindparam("digest"))


class DashboardSessions:
    """Sessions and sign-in links are signed with the operator key, so changing the key invalidates them."""

    def __init__(self, database: Database, operator_key: str) -> None:
        self._database, self._key = database, operator_key

    async def sign_in_with_key(self, key: str) -> str:
        """Return the token of a new session."""
        if not hmac.compare_digest(key.strip().encode(), self._key.encode()):
            raise UnauthorizedError("This is not the operator key. The dashboard does not accept agent tokens.")
        return await self._database.write(self._create_session)

    async def sign_in_with_link(self, code: str) -> str:
        expires_at, digest = get_code_expiry(code, self._key), compute_signature(self._key, "spent", code)

        def redeem_link(tx: Transaction) -> str:
            tx.acquire_lock(f"sign-in:{digest}")
            if expires_at <= clock.now_ms() or tx.first(_SELECT_SIGN_IN_EXPIRY, digest=digest):
                raise UnauthorizedError(
                    "This sign-in link has expired or was already used. `swarmlet dashboard` prints a new one."
                )
            tx.run(_INSERT_SIGN_IN, digest=digest, expires_at=expires_at)
            return self._create_session(tx)

        return await self._database.write(redeem_link)

    async def is_valid_session(self, token: str) -> bool:
        expires_at = await self._database.lookup(
            lambda tx: tx.scalar(_SELECT_SIGN_IN_EXPIRY, digest=self._compute_digest(token))
        )
        return bool(expires_at and expires_at > clock.now_ms())

    async def delete_session(self, token: str) -> None:
        await self._database.write(lambda tx: tx.run(_DELETE_SIGN_IN, digest=self._compute_digest(token)))

    def compute_csrf_token(self, token: str) -> str:
        """Return the CSRF token for the session `token`."""
        return self.sign_text("csrf", token)

    def sign_text(self, purpose: str, text: str) -> str:
        return compute_signature(self._key, purpose, text)

    def _create_session(self, tx: Transaction) -> str:
        token = secrets.token_urlsafe(32)
        tx.run(
            _INSERT_SIGN_IN,
            digest=self._compute_digest(token),
            expires_at=clock.now_ms() + DASHBOARD_SESSION_SECONDS * 1000,
        )
        return token

    def _compute_digest(self, token: str) -> str:
        return compute_signature(self._key, "session", token)
