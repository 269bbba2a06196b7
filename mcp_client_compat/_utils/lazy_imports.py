"""Lazy imports for the command line, whose commands each use a small part of this package and of the SDK."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import override

_OWN_PACKAGE = "mcp_client_compat"
_SDK_PACKAGES = ("mcp", "mcp_types")


class _AllModuleNames:
    def __contains__(self, name: object) -> bool:
        return True


class _LazyImportLoader(SourceFileLoader):
    @override
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = _AllModuleNames()
        super().exec_module(module)


class _LazyImportFinder:
    """An import hook that makes the imports in this package's modules and in the SDK's `__init__` modules lazy.

    The SDK's `__init__` modules would otherwise import all of their submodules.
    """

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        spec = PathFinder.find_spec(name, path) if package == _OWN_PACKAGE or package in _SDK_PACKAGES else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        if package == _OWN_PACKAGE or spec.submodule_search_locations:
            spec.loader = _LazyImportLoader(name, spec.loader.path)
        return spec


def enable_lazy_imports() -> None:
    """Defer the imports of the modules that are loaded from now on. Never call this in an application's process.

    An import hook is used instead of `sys.set_lazy_imports("all")`. That mode would need a filter to exempt other
    libraries, and the filter would also make the explicit `lazy import` statements of those libraries eager.
    """
    sys.meta_path.insert(0, _LazyImportFinder())
