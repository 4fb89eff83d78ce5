"""Makes a Python that runs a revision import that revision's modules, where it would find the working tree's.

An editable install points there by a .pth file or a finder of its own, and a program may add the path itself. Like
sitecustomize.py, which loads it, this runs in any Python from 3.8 on.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

REVISION_VARIABLE = "GPULEDGER_REVISION"
LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, sign)) for sign in ("pyvenv.cfg", "conda-meta"))


def counterpart(path: str, working: str, tree: str, common: "Sequence[str]") -> "str | None":
    """Where the revision has this path of the working tree. None for any other, and for what both sides share."""

    def is_under(folder: str) -> bool:
        return (path + "/").startswith(folder.rstrip("/") + "/")

    if not is_under(working) or is_under(tree) or any(map(is_under, common)):
        return None
    folder = path
    while len(folder) > len(working):
        if is_environment(folder) or os.path.basename(folder) in LIBRARY_FOLDERS:
            return None
        folder = os.path.dirname(folder)
    return tree + path[len(working) :]


class _Redirector:
    def __init__(self, working: str, tree: str, common: "Sequence[str]") -> None:
        self.places = working, tree, common
        self.known: dict[str, str] = {}

    def moved(self, path: str) -> str:
        if not isinstance(path, str) or not os.path.isabs(path):
            return path
        if path not in self.known:
            is_inside = path.startswith(self.places[1] + "/")
            self.known[path] = path if is_inside else counterpart(os.path.realpath(path), *self.places) or path
        return self.known[path]

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        sys.path[:] = map(self.moved, sys.path)
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        for finder in later:
            if not hasattr(finder, "find_spec"):
                return None  # a finder of the old kind, which the import system knows how to ask
            if spec := finder.find_spec(name, path, target):
                return self._in_revision(spec)
        return None

    def _in_revision(self, spec: "ModuleSpec") -> "ModuleSpec | None":
        if spec.has_location and spec.origin and (origin := self.moved(spec.origin)) != spec.origin:
            if not os.path.exists(origin):
                raise ModuleNotFoundError(f"No module named {spec.name!r} in this revision", name=spec.name)
            from importlib.util import spec_from_file_location

            return spec_from_file_location(spec.name, origin)
        folders = list(spec.submodule_search_locations or ())
        if list(map(self.moved, folders)) != folders:  # a namespace package
            spec.submodule_search_locations = list(map(self.moved, folders))
        return spec


def install(working: str, tree: str, *common: str) -> None:
    redirector = _Redirector(working, tree, common)
    sys.path[:] = map(redirector.moved, sys.path)
    sys.meta_path.insert(0, redirector)
