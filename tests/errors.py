"""Assertions on an error's code and on the identifiers and values in its message, whatever the wording."""

import re
from contextlib import contextmanager

import pytest


def assert_names(message, *names):
    """Asserts that `message` contains each of `names`, and not merely as part of a longer word or number."""
    __tracebackhide__ = True
    for name in map(str, names):
        pattern = rf"(?:(?<!\w)|(?=\W)){re.escape(name)}(?:(?!\w)|(?<=\W))"
        assert re.search(pattern, message), f"{name!r} is not named in {message!r}"


def assert_error(error, code, *names):
    """Asserts the `code` of a REST error body or a failed tool result, and that its message contains `names`."""
    __tracebackhide__ = True
    body = error.get("data", error)  # The script tools nest the REST body in `data`.
    assert body.get("code") == code, f"expected the code {code!r} in {error!r}"
    assert_names(error.get("message") or error["error"], *names)


@contextmanager
def expect_error(error_class, code, *names):
    """Asserts that the block raises `error_class` with this `code`, and that its message contains `names`."""
    __tracebackhide__ = True
    with pytest.raises(error_class) as raised:
        yield raised
    assert_error({"code": raised.value.code, "message": str(raised.value)}, code, *names)
