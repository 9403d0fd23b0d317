"""Pickling what a verifier needs of the caller, and naming what cannot be pickled."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

import cloudpickle

from hillclimb_client.functions.shared_variables import refuse_shared_variables
from hillclimb_client.functions.source import FunctionSource, names_in, surroundings
from hillclimb_client.protocol.errors import InvalidArgument

_MOST_STEPS, _MOST_PARTS = 8, 1000
_CACHED = type(lru_cache(len))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Adds to cloudpickle, which sends some of a script's objects by their name alone."""

    def __init__(self) -> None:
        self.file, self.functions = io.BytesIO(), list[FunctionType]()
        super().__init__(self.file)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            self.functions.append(value)
        elif callable(value) and not isinstance(value, type):
            is_scripts = getattr(value, "__module__", None) == "__main__"
            if type(value) is _CACHED and (is_scripts or "<locals>" in value.__qualname__):
                parts = value.__wrapped__, value.cache_parameters()
                return lambda function, parameters: lru_cache(**parameters)(function), parts
            if is_scripts and isinstance(value.__reduce_ex__(self.proto), str):
                raise pickle.PicklingError("only its name can be sent")
        return super().reducer_override(value)


def pickled(evaluate: object, function: FunctionSource | None) -> bytes:
    names = function.names if function else None
    try:
        (pickler := _Pickler()).dump((evaluate, names))
    except (pickle.PickleError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        way, culprit = _culprit({"evaluate": evaluate, **(names or {})})
        kind = type(culprit)
        raise InvalidArgument(
            f"{' uses '.join(f'`{each}`' for each in way)}, a {kind.__module__}.{kind.__name__},"
            f" which cannot be sent to another process ({error}). Make it inside the function."
        ) from None
    refuse_shared_variables(function.rewritten if function else [], pickler.functions)
    return pickler.file.getvalue()


class _StablePickler(_Pickler):
    """Plain pickles differ each time: in the order of sets, and in a random id for each class."""

    def __init__(self) -> None:
        super().__init__()
        self._classes = set[type]()

    def persistent_id(self, value: object) -> object:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if not (isinstance(value, type) and value.__module__ == "__main__"):
            return None
        members = {} if value in self._classes else vars(value)
        self._classes.add(value)
        own = (each for each in members.items() if each[0][0] != "_" or callable(each[1]))
        return [value.__qualname__, value.__bases__, *own]


def fingerprint(evaluate: object, names: dict[str, Any] | None) -> str:
    """Equal for a script or a cell that is run again unchanged."""
    (pickler := _StablePickler()).dump((evaluate, names))
    return hashlib.sha256(pickler.file.getbuffer()).hexdigest()


def _culprit(roots: Mapping[str, object]) -> tuple[list[str], object]:
    """Return the names that lead to the innermost part that fails, and that part."""
    way, seen = list[str](), list[object]()
    parts: Mapping[str, object] = roots
    while len(way) < _MOST_STEPS:
        fresh = ((n, v) for n, v in parts.items() if not any(v is each for each in seen))
        if not (failing := next((each for each in fresh if not _can_pickle(each[1])), None)):
            break
        way.append(failing[0])
        seen.append(failing[1])
        parts = _parts_of(failing[1])
    return way or ["evaluate"], seen[-1] if seen else roots["evaluate"]


def _can_pickle(value: object) -> bool:
    try:
        _Pickler().dump(value)
    except Exception:  # noqa: BLE001 (An object's own methods may raise anything.)
        return False
    return True


def _parts_of(value: object) -> Mapping[str, object]:
    match value:
        case FunctionType():
            around, code = surroundings(value), value.__code__
            used = {name: around[name] for name in names_in(code) if name in around}
            defaults = (
                reversed(code.co_varnames[: code.co_argcount]),
                reversed(value.__defaults__ or ()),
            )
            return used | dict(zip(*defaults, strict=False)) | (value.__kwdefaults__ or {})
        case MethodType():
            return {"self": value.__self__}
        case partial():
            return {"func": value.func, "args": value.args, **value.keywords}
        case dict():
            return {f"[{key!r:.40}]": value[key] for key in list(value)[:_MOST_PARTS]}
        case list() | tuple():
            return {f"[{number}]": each for number, each in enumerate(value[:_MOST_PARTS])}
    return {f".{name}": each for name, each in getattr(value, "__dict__", {}).items()}
