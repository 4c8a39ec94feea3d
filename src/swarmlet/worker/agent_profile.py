"""Gives an agent's profile texts to its harness, and runs its `setupScript`."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from swarmlet.client.requests import RefusedError
from swarmlet.worker.api_client import ApiClient, Json
from swarmlet.worker.confinement import run_confined
from swarmlet.worker.harnesses.base import HarnessJob
from swarmlet.worker.home import prepare_home
from swarmlet.worker.models import Assignment
from swarmlet.worker.transcript import CredentialRedactor, find_credentials
from swarmlet.worker.workspace import build_swarm_variables, get_inherited_variables

_FILE_NAMES = {
    "soulMd": "SOUL.md",
    "identityMd": "IDENTITY.md",
    "claudeMd": "CLAUDE.md",
    "toolsMd": "TOOLS.md",
    "heartbeatMd": "HEARTBEAT.md",
}
_PROMPT_HEADINGS = {"soulMd": "Your persona", "identityMd": "Your identity", "claudeMd": "Your personal instructions"}
_MAX_READ_BYTES = 1 << 20
_SETUP_TIMEOUT_SECONDS = 600

logger = logging.getLogger(__name__)


class ProfileFiles:
    """The profile texts of one session, as files in a temporary directory."""

    def __init__(self, api: ApiClient, agent_id: str, report_warning: Callable[[str], Awaitable[None]]) -> None:
        self._api, self._agent_id, self._report_warning = api, agent_id, report_warning
        self._profile: Json = {}
        self._directory: TemporaryDirectory[str] | None = None

    async def configure_job(self, job: HarnessJob, prompt_text: str) -> tuple[HarnessJob, str]:
        self._profile = profile = await self._api.try_call("get_profile", agentId=self._agent_id)
        if not any(field in profile for field in _FILE_NAMES):
            return job, prompt_text
        self._directory = TemporaryDirectory(prefix="swarmlet-profile-", ignore_cleanup_errors=True)
        directory = Path(self._directory.name)
        for field, name in _FILE_NAMES.items():
            (directory / name).write_bytes(profile.get(field, "").encode())
        # In the prompt, because the harnesses take instructions as an argument, which is limited to 128 KiB.
        sections = [f"# {heading}\n{profile[field]}" for field, heading in _PROMPT_HEADINGS.items() if field in profile]
        file_list = ", ".join(name for field, name in _FILE_NAMES.items() if field in profile)
        sections.append(
            f"# Your profile files\n{directory} has {file_list}. Edits to CLAUDE.md there are kept for later tasks. "
            "Change the others with update-profile."
        )
        write_paths = [*([job.workspace.path] if job.write_paths is None else job.write_paths), directory]
        job = replace(job, env={**job.env, "PROFILE_DIR": str(directory)}, write_paths=write_paths)
        return job, "\n\n".join([prompt_text, *sections])

    async def close(self, redact: CredentialRedactor) -> None:
        """Save an edited CLAUDE.md and delete the files. Call this after the harness has exited."""
        if self._directory is None:
            return
        with self._directory as directory:
            try:
                await self._save_instructions(_read_without_following(Path(directory, "CLAUDE.md")), redact)
            except (OSError, UnicodeDecodeError, RefusedError) as error:
                await self._report_warning(f"The profile's CLAUDE.md was not saved: {error}")

    async def _save_instructions(self, text: str, redact: CredentialRedactor) -> None:
        if text == self._profile.get("claudeMd", "").removeprefix("\ufeff"):
            return
        profile = await self._api.call(
            "update_profile",
            agentId=self._agent_id,
            claudeMd=redact(text),
            changeSource="session_sync",
            expectedHashes={"claudeMd": self._profile["contentHashes"]["claudeMd"]},
        )
        if profile.get("staleFields"):
            await self._report_warning("The profile's CLAUDE.md was not saved: `claudeMd` changed during the task.")


def _read_without_following(path: Path) -> str:
    """The worker is not confined, so it must not follow a link that the harness made, nor wait on a FIFO."""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(_MAX_READ_BYTES).decode("utf-8-sig")


async def run_setup_script(api: ApiClient, assignment: Assignment) -> None:
    """Run the agent's `setupScript`, if it has one. A failure is only logged."""
    if not (script := (await api.try_call("get_profile", agentId=assignment.agent_id)).get("setupScript")):
        return
    exported = await api.call("get_environment")
    variables = get_inherited_variables((), assignment.profile.env) | build_swarm_variables(assignment, "")
    env = prepare_home(assignment, variables) | exported["env"]
    redact = CredentialRedactor(find_credentials(variables) | {name: env[name] for name in exported["secrets"]})
    with TemporaryDirectory(prefix="swarmlet-setup-") as directory:
        file = Path(directory, "setup.sh")
        await asyncio.to_thread(file.write_bytes, script.removeprefix("\ufeff").replace("\r\n", "\n").encode())
        result = await run_confined(
            assignment,
            ["bash", str(file)],
            cwd=assignment.directory,
            env=env,
            read_paths=[file],
            write_paths=[assignment.directory],
            timeout_seconds=_SETUP_TIMEOUT_SECONDS,
        )
    if result.has_timed_out or result.exit_status:
        cause = f"exceeded {_SETUP_TIMEOUT_SECONDS} s" if result.has_timed_out else f"exited with {result.exit_status}"
        logger.warning("setupScript %s. Its output:\n%s", cause, redact(result.output)[-4000:])
