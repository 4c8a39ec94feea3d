import unicodedata
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from swarmlet.core.models import Result

ValueType = Literal["json", "string", "integer"]


class KvEntry(Result):
    namespace: str
    key: str
    value: Any
    value_type: ValueType
    expires_at: int | None
    """Milliseconds since the Unix epoch, like `createdAt` and `updatedAt`."""
    created_at: int
    updated_at: int


def require_printable(text: str) -> str:
    # `isprintable` is only a fast path: it also rejects joined emoji and no-break spaces.
    if not text.isprintable():
        for character in text:
            if unicodedata.category(character) == "Cc" or character == "\U0010ffff":
                raise ValueError(f"must be printable, and U+{ord(character):04X} is not")
    return text


KvName = Annotated[str, Field(min_length=1, max_length=512), AfterValidator(require_printable)]
