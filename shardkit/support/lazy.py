"""Package exports that import their module on first use."""

import importlib
from collections.abc import Callable, Mapping

from shardkit.support.missing import naming_missing_packages


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], object]:
    """A module-level `__getattr__` that finds each name in the submodule given for it."""

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with naming_missing_packages():
            return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return find
