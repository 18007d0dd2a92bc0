"""The code in a model that is the user's own, and a digest that changes when it does."""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import keras
import numpy as np
import xxhash

from conceptlab.model import names

_LIBRARIES = {*sys.stdlib_module_names, "keras", "keras_hub", "tensorflow", "jax", "jaxlib", "torch", "numpy"}
_FOR_TRAINING = ("loss", "optimizer", "history")


def is_own(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "builtins")
    return str(module).partition(".")[0] not in _LIBRARIES


def of(model: Any) -> list[Any]:
    """The classes of its layers, and the functions and objects that they hold, where Keras does not supply them."""
    found = []
    for layer in (model, *names.layer_paths(model, inside_loops=True).values()):
        held = (value for name, value in vars(layer).items() if name[0] != "_" and name not in _FOR_TRAINING)
        # Keras wraps `build` on each instance, and the class has it already.
        found += [type(layer), *(one for one in held if callable(one) and not _is_part_of_a_layer(one))]
    return list({id(one): one for one in found if is_own(one.func if isinstance(one, partial) else one)}.values())


def installed() -> frozenset[str]:
    """The packages whose functions are read, but not followed: that would take in a whole library, with its caches."""
    files = {
        name: str(vars(one).get("__file__"))
        for name, one in list(sys.modules.items())
        if "." not in name and isinstance(one, ModuleType)
    }
    return frozenset(name for name, file in files.items() if "site-packages" in file or "dist-packages" in file) - {
        "__main__"
    } | {"conceptlab"}


def digest(value: Any, packages: frozenset[str]) -> str:
    """Of its bytecode, and of the plain values and further code that it names. `packages` are those `installed`."""
    seen: dict[int, Any] = {}

    def described(one: Any) -> Any:
        if isinstance(one, int | float | str | bytes | np.generic | None):
            return repr(one)
        if isinstance(one, np.ndarray):
            return None if one.dtype.hasobject else xxhash.xxh3_64_hexdigest(one.tobytes())
        if isinstance(one, set | frozenset):
            return sorted(repr(member) for member in one if isinstance(member, int | float | str))
        if not isinstance(one, tuple | CodeType):  # whether equal ones of those are one object is Python's own affair
            if id(one) in seen:
                return None
            seen[id(one)] = one
        return list(map(described, _parts(one, packages)))

    return xxhash.xxh3_128_hexdigest(ascii(described(value)).encode())


def _is_part_of_a_layer(value: Any) -> bool:
    return isinstance(getattr(getattr(value, "__wrapped__", value), "__self__", value), keras.Layer)


def _parts(value: Any, packages: frozenset[str]) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        yield from value.items() if isinstance(value, dict) else value
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, value.co_consts)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType | staticmethod | classmethod | property):
        yield value.fget if isinstance(value, property) else value.__func__
    elif isinstance(value, FunctionType) and is_own(value):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is not filled yet
                yield cell.cell_contents
        yield from () if str(value.__module__).partition(".")[0] in packages else _globals_of(value)
    elif isinstance(value, FunctionType):
        yield from (value.__name__, getattr(value, "__wrapped__", None))
    elif isinstance(value, type):
        for kind in filter(is_own, value.__mro__):
            yield from sorted(item for item in vars(kind).items() if item[0][:2] != "__" or item[0] == "__call__")
    elif callable(value) and not isinstance(value, keras.Layer):
        yield from (type(value), getattr(value, "__wrapped__", None))


def _globals_of(function: FunctionType) -> Iterator[Any]:
    for step, after in pairwise(_instructions(function.__code__)):
        if step.opname == "LOAD_GLOBAL":
            value = function.__globals__.get(step.argval)
            if not isinstance(value, ModuleType):
                yield value
            elif is_own(value) and after.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                yield vars(value).get(after.argval)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _instructions(inner) if isinstance(inner, CodeType) else ()
