"""Completes a repository's fields for `swarmlet repo add` and for `[[repos]]`."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

_DETECTION_TIMEOUT_SECONDS = 15
UNDETECTED_BRANCH_WARNING = (
    "git could not read a branch at this URL from this machine, so the default branch is assumed to be `main`. "
    "Check the URL, and that the repository has a commit."
)


def resolve_repo_url(url: str, base_directory: Path) -> str:
    """Return `url`, or the absolute path if it is a path. As in git, a colon before any slash marks a URL."""
    return url if re.match(r"[^/]*:", url) else str((base_directory / Path(url).expanduser()).resolve())


def derive_repo_name(url: str) -> str:
    return re.split(r"[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]


def detect_default_branch(url: str) -> str | None:
    """Return the branch of the remote's `HEAD`, or None if it has no commit or this machine cannot read it."""
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        result = subprocess.run(
            ["git", "ls-remote", "--symref", "--", url, "HEAD"],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:http:https:ssh"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_DETECTION_TIMEOUT_SECONDS,
            start_new_session=True,
            check=False,
        )
        if match := re.match(r"ref: refs/heads/(\S+)\tHEAD", result.stdout):
            return match[1]
    return None
