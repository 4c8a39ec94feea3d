"""The Jinja environment. Every value is escaped, and no template or filter marks one as safe."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import ChainableUndefined, Environment, FileSystemLoader

from swarmlet.surfaces.dashboard import formatters
from swarmlet.surfaces.dashboard.assets import get_asset_url


def build_url(base: str, /, *segments: object, **query: object) -> str:
    path = "/".join([base, *(quote(str(segment), safe="") for segment in segments)])
    parameters = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(parameters)}" if parameters else path


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    auto_reload=False,
    undefined=ChainableUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(build_url=build_url, get_asset_url=get_asset_url)
_ENVIRONMENT.filters.update({template_filter.__name__: template_filter for template_filter in formatters.FILTERS})


def render_template(template: str, /, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)
