"""Reversible patches of other packages. Every patch goes through here, and none is made twice."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

from harness.core.errors import Unsupported

# The full name of each attribute that is patched now, by its owner's id and its own name.
_patched: dict[tuple[int, str], str] = {}


class Patches(ExitStack):
    """A set of patches, which `close` or the end of a `with` block takes back."""

    def replace(self, owner: Any, **attributes: Any) -> None:
        """Replace attributes that must exist, so that a release which drops one is noticed."""
        for name in attributes:
            _existing(owner, name)
        self.provide(owner, **attributes)

    def provide(self, owner: Any, **attributes: Any) -> None:
        """Like `replace`, for attributes that only a GPU build of the package has."""
        for name, value in attributes.items():
            key = id(owner), name
            assert key not in _patched, f"{_patched[key]} is patched twice"
            self.enter_context(mock.patch.object(owner, name, value, create=True))
            _patched[key] = _full_name(owner, name)
            self.callback(_patched.pop, key)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Replace a function or method by `wrapper`, whose first argument is the original."""
        original = _existing(owner, name)

        @wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.provide(owner, **{name: wrapped})

    def after_import(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """Call `patch` on a module that is slow to import, if and when something imports it."""
        if name in sys.modules:
            patch(sys.modules[name])
            return
        finder = _PatchingFinder(name, patch)
        sys.meta_path.insert(0, finder)
        self.callback(sys.meta_path.remove, finder)


def patched_names() -> list[str]:
    return sorted(_patched.values())


class _PatchingFinder:
    def __init__(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        self._name, self._patch = name, patch

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        # A later finder may be another patch of the same module.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                self._patch(module)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


def _existing(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        missing = _full_name(owner, name)
        package = missing.partition(".")[0]
        raise Unsupported(
            f"the harness replaces {missing}, which this release of {package} does not have. "
            "Install a release that the harness's pyproject.toml allows"
        )
    return getattr(owner, name)


def _full_name(owner: Any, name: str) -> str:
    if isinstance(owner, ModuleType):
        return f"{owner.__name__}.{name}"
    kind = owner if isinstance(owner, type) else type(owner)
    return f"{kind.__module__}.{kind.__qualname__}.{name}"
