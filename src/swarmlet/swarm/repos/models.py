"""Repository models, and the parser of repository URLs."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from swarmlet.core.models import Arguments, Pattern, Result, require_non_blank

_SCP_URL = re.compile(r"(?P<authority>(?:[^/:@]+@)?[^/:@]+):(?!:)(?P<path>.+)")
_AUTHORITY = re.compile(r"(\w[\w.+-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d+)?", re.ASCII)
_INVALID_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[/.]$|^(@|HEAD)$")


def parse_url(url: str) -> tuple[str, str]:
    """Return the transport and the location of `url`, or raise ValueError.

    All URLs of one repository have the same location: `host/path`, or the path of a local repository.
    """
    if not url.isprintable():
        raise ValueError("must not contain control characters")
    if url.startswith(("/", "file:///")):
        return "file", url.removeprefix("file://").rstrip("/").removesuffix("/.git")
    if "://" in url:
        transport, authority, path, query, fragment = urlsplit(url)
    elif match := _SCP_URL.fullmatch(url):
        transport, authority, path, query, fragment = "ssh", match["authority"], match["path"], "", ""
    else:
        transport = authority = path = query = fragment = ""
    user, _, host = authority.rpartition("@")
    if ":" in user or (user and transport != "ssh"):
        raise ValueError("must not contain credentials. Configure a git credential helper for the server's user")
    path = path.strip("/").removesuffix(".git")
    is_valid = _AUTHORITY.fullmatch(authority) and path and not (path.startswith("-") or query or fragment)
    if not (is_valid and transport in ("https", "http", "ssh") and not url.startswith(("-", " "))):
        raise ValueError("must be an https://, http:// or ssh:// URL, `user@host:path`, or an absolute path")
    return transport, f"{host}/{path}".lower()


def _validate_url(url: str) -> str:
    parse_url(url)
    return url


def _validate_branch(name: str) -> str:
    if _INVALID_BRANCH.search(name):
        raise ValueError("must be a valid git branch name")
    return name


RepoUrl = Annotated[str, Field(max_length=512), AfterValidator(_validate_url)]
BranchName = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_validate_branch)]
RepoName = Annotated[
    str,
    Pattern(r"^[\w.][\w./ -]{0,199}$", "up to 200 letters, digits, spaces and `_./-`, not starting with `-` or `/`"),
]
CommitId = Annotated[str, Pattern(r"^[0-9a-f]{40}$", "a full commit id of 40 hexadecimal digits")]
_Lines = Annotated[
    list[Annotated[str, Field(max_length=4000), AfterValidator(require_non_blank)]], Field(max_length=50)
]


class NewGuidelines(Arguments):
    pr_checks: _Lines = []
    """Shell commands that must pass before a merge."""
    merge_checks: _Lines = []
    review: _Lines = []
    allow_merge: bool = False
    """Merge approved changes into the default branch."""
    merge_policy: str | None = Field(None, max_length=4000)


class NewHooks(Arguments):
    enabled: bool = False


class NewRepo(Arguments):
    url: RepoUrl
    name: RepoName
    clone_path: str | None = Field(None, max_length=4096)
    default_branch: BranchName = "main"
    auto_clone: bool = True
    hooks: NewHooks | None = None
    guidelines: NewGuidelines | None = None


class Guidelines(Result):
    pr_checks: list[str]
    merge_checks: list[str]
    review: list[str]
    allow_merge: bool
    merge_policy: str | None = None


class RepoHooks(Result):
    enabled: bool


class Repo(Result):
    id: str
    url: str
    name: str
    clone_path: str | None
    default_branch: str
    auto_clone: bool
    hooks: RepoHooks
    guidelines: Guidelines | None
    created_at: str
    last_updated_at: str

    @property
    def location(self) -> str:
        return parse_url(self.url)[1]

    @property
    def allows_merge(self) -> bool:
        return bool(self.guidelines and self.guidelines.allow_merge)

    @property
    def check_commands(self) -> list[str]:
        return self.guidelines.pr_checks if self.guidelines else []
