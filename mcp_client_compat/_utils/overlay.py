"""Overriding of an object's methods without modifying the object."""

from functools import cache
from typing import Any


def create_overlay(mixin: type, original: Any) -> Any:
    """Return an "overlay" of `original`: an object that shares its `__dict__` but has the methods of `mixin`.

    The overlay's class derives from `mixin` and the class of `original`, so it inherits every other method and passes
    the same `isinstance` checks. `mixin` must keep its own state in `__slots__`.
    """
    instance: Any = object.__new__(_create_subclass(mixin, original.__class__))
    instance.__dict__ = original.__dict__
    return instance


@cache
def _create_subclass(mixin: type, original: type) -> type:
    return original if issubclass(original, mixin) else type(original.__name__, (mixin, original), {})
