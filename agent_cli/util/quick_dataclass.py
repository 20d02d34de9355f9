"""`@quick_dataclass`: a dataclass that is quick to define, and read-only to the type checker alone.

`@dataclass(frozen=True)` compiles six methods for each class, which comes to a tenth of the time of
a short run. This compiles only `__init__`. Python does not refuse an assignment to a field, so
guards use `@dataclass(frozen=True)`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def quick_dataclass(cls: type[T], /) -> type[T]: ...
@overload
def quick_dataclass(*, kw_only: bool) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def quick_dataclass(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(quick_dataclass, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise `dataclass` works one out, slowly.
    dataclass(cls, kw_only=kw_only, eq=False, repr=False)
    key = attrgetter("__class__", *(each.name for each in fields(cls) if each.compare))
    cls.__eq__ = lambda self, other: type(other) is type(self) and key(self) == key(other)
    cls.__hash__ = lambda self: hash(key(self))
    cls.__repr__ = _represent
    return cls


def _represent(instance: Any) -> str:
    shown = [each.name for each in fields(instance) if each.repr]
    values = ", ".join(f"{name}={getattr(instance, name)!r}" for name in shown)
    return f"{type(instance).__qualname__}({values})"
