"""Makes signing, hashing and base64 decoding raise for a secret's placeholder, which would give a wrong result."""

import binascii
import functools
import hashlib
import hmac
from collections.abc import Callable
from typing import Any

from swarmlet.sandbox.python.runtime.builtin_types import set_type_attributes

_error_messages: dict[bytes, str] = {}
"""By placeholder."""


class _CheckedFunction:
    """Like the built-in function that it wraps, it does not become a method when it is a class attribute."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if _error_messages:
            _reject_placeholders(*arguments, *keywords.values())
        return self._function(*arguments, **keywords)


def install_hash_function_checks() -> None:
    """Call this before a script is loaded, since it may import these functions by name."""
    for name in ("new", "pbkdf2_hmac", "scrypt", *hashlib.algorithms_guaranteed):
        setattr(hashlib, name, _CheckedFunction(getattr(hashlib, name)))


def reject_as_key_material(placeholder: str, message: str) -> None:
    """From now on, raise `TypeError(message)` where `placeholder` is used as a key."""
    if not _error_messages:
        _install_inner_checks()
    _error_messages[placeholder.encode()] = message


def _install_inner_checks() -> None:
    """Scripts reach these through other functions or through instances, so a run without a placeholder skips them."""
    for module, name in ((vars(hmac)["_hashopenssl"], "hmac_digest"), (binascii, "a2b_base64")):
        setattr(module, name, _CheckedFunction(getattr(module, name)))
    hash_types: set[type] = {hmac.HMAC, *(type(hashlib.new(name)) for name in hashlib.algorithms_guaranteed)}
    for owner, name in ((hmac.HMAC, "__init__"), *((each, "update") for each in hash_types)):
        set_type_attributes(owner, {name: functools.partialmethod(_CheckedFunction(getattr(owner, name)))})


def _reject_placeholders(*arguments: object) -> None:
    for argument in arguments:
        for placeholder, message in _error_messages.items():
            if isinstance(argument, bytes | bytearray) and placeholder in argument:
                raise TypeError(message)
