from typing import Annotated, Literal

from pydantic import Field

from swarmlet.core.models import Pattern

Scope = Literal["global", "agent", "repo"]
ConfigKey = Annotated[
    str,
    Field(max_length=255),
    Pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.:/-]*$", "ASCII letters, digits and `_.:/-`, not starting with any of `.:/-`"),
]
