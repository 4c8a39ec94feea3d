"""Modifies immutable built-in types, where a subclass would miss the instances that native code creates."""

import ctypes
import gc
from collections.abc import Mapping


def set_type_attributes(builtin_type: type, attributes: Mapping[str, object]) -> None:
    (namespace,) = gc.get_referents(builtin_type.__dict__)
    namespace.update(attributes)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(builtin_type))
