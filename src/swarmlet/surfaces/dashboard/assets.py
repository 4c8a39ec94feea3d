"""Serves the style sheet, the icon and the bundled scripts."""

import gzip
import hashlib
from functools import cache
from pathlib import Path

from swarmlet.core.errors import NotFoundError
from swarmlet.surfaces.dashboard.response import DashboardResponse

_PACKAGE_DIRECTORY = Path(__file__).parent
_FILES = {
    "dashboard.css": ("static", "text/css"),
    "icon.svg": ("static", "image/svg+xml"),
    "main.js": ("bundle", "text/javascript"),
    "editor.js": ("bundle", "text/javascript"),
}


@cache
def get_asset_url(name: str) -> str:
    """Return a URL that includes the content hash, so that browsers can cache it indefinitely."""
    return f"/assets/{name}?v={hashlib.sha256(_read_asset(name)).hexdigest()[:12]}"


def build_asset_response(name: str, *, use_gzip: bool) -> DashboardResponse:
    if name not in _FILES:
        raise NotFoundError(f"There is no asset `{name[:100]}`.")
    headers = {
        "content-type": f"{_FILES[name][1]}; charset=utf-8",
        "cache-control": "max-age=31536000, immutable",
        "vary": "accept-encoding",
    }
    if use_gzip:
        return DashboardResponse(_compress_asset(name), headers=headers | {"content-encoding": "gzip"})
    return DashboardResponse(_read_asset(name), headers=headers)


def _read_asset(name: str) -> bytes:
    return (_PACKAGE_DIRECTORY / _FILES[name][0] / name).read_bytes()


@cache
def _compress_asset(name: str) -> bytes:
    return gzip.compress(_read_asset(name), compresslevel=4)
