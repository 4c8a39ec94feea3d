"""The size limit of one read. It leaves space for the framing of the response to a script."""

from swarmlet.core.errors import TooLargeError

MAX_RESPONSE_BYTES = 48 << 20


def check_response_size(byte_count: int, row_noun: str) -> None:
    """Raise TooLargeError if `byte_count` exceeds the limit. `row_noun` is the plural name of the rows."""
    if byte_count > MAX_RESPONSE_BYTES:
        raise TooLargeError(f"These {row_noun} exceed {MAX_RESPONSE_BYTES >> 20} MiB. Request fewer with `limit`.")
