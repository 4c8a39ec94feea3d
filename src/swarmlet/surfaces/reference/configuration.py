"""Generates docs/configuration.md from `Settings`."""

from pydantic.fields import FieldInfo

from swarmlet.core.settings import Settings

_HEADER = """# Configuration

Generated from the code by `make docs`. The server reads these environment variables when it starts. An option of
`swarmlet serve` overrides its variable, and an empty variable counts as unset.

| Variable | Default | Meaning |
|---|---|---|"""


def render_configuration() -> str:
    return "\n".join([_HEADER, *(_render_setting(name, field) for name, field in Settings.model_fields.items())])


def _render_setting(name: str, field: FieldInfo) -> str:
    value = str(field.default).lower() if isinstance(field.default, bool) else field.default
    default = "Unset" if value in (None, "") else f"`{value}`"
    return f"| `SWARMLET_{name.upper()}` | {default} | {' '.join(str(field.description).split())} |"


if __name__ == "__main__":
    print(render_configuration())
