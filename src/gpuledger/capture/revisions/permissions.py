"""What a revision may write to: its own tree, what `shared` lists, and temporary folders and caches."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gpuledger.capture.git import git
from gpuledger.capture.inputs.files import is_code
from gpuledger.capture.process.confinement import RULES_VARIABLE, Access, can_confine, can_hide, write_rules
from gpuledger.capture.revisions.tree import Tree
from gpuledger.common.locations import PACKAGE, TREES

_OF_THE_SYSTEM = ("/dev", "/proc", "/sys", "/tmp", "/var/tmp")
# The GPU's compilers fail without these. By variable, where each lies unless that is set.
_CACHES = {
    "XDG_CACHE_HOME": "~/.cache",
    "CUDA_CACHE_PATH": "~/.nv",
    "TRITON_CACHE_DIR": "~/.triton",
    "CUPY_CACHE_DIR": "~/.cupy",
}
_NAMED_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TORCH_HOME", "HF_HOME", "CCACHE_DIR")


@contextmanager
def confined(tree: Tree, environment: Mapping[str, str], results: Path) -> Iterator[dict[str, str]]:
    """The variables under which a program keeps to the rules. `results` is where its reports and logs go."""
    if not can_confine():
        yield {}
        return
    temporary, variables = Path(environment.get("TMPDIR") or "/tmp").resolve(), dict[str, str]()
    scratch = [temporary, Path(tempfile.gettempdir()), *map(Path, _OF_THE_SYSTEM)]
    scratch += (Path(environment[name]) for name in (*_CACHES, *_NAMED_CACHES) if environment.get(name))
    for name, usual in _CACHES.items():
        scratch.append(Path(usual).expanduser())
        if name not in environment and not scratch[-1].exists():  # the revision could not make it in the home folder
            variables[name] = str(tree.root.parent / f".gpuledger-{name.lower()}")
    rules = {path.resolve(): Access.WRITE for path in scratch if not path.resolve().is_relative_to(tree.working)}

    git_folder = tree.working / (git(tree.working, "rev-parse", "--git-common-dir") or ".git").rstrip("\n")
    users = [tree.working.parent, git_folder, Path.cwd(), *set(tree.linked) - tree.neighbours]
    # In a home folder, the caches are among the repository's neighbours.
    caches = rules.keys() & {path.resolve() for path in tree.neighbours} - {path.resolve() for path in users}
    rules |= {path.resolve(): Access.READ for path in (*users, *tree.neighbours) if path.resolve() not in caches}
    rules |= dict.fromkeys(hidden_files(tree), Access.NONE)
    with (
        tempfile.TemporaryDirectory(prefix="gpuledger-") as private,
        tempfile.NamedTemporaryFile(dir=TREES.resolve(), suffix=".rules") as file,
    ):
        is_divided = any(path.is_relative_to(temporary) for path, access in rules.items() if access != Access.WRITE)
        if is_divided or temporary.is_relative_to(tree.working):
            variables |= {"TMPDIR": private, "GPULEDGER_SCRATCH": private}  # Landlock cannot open the rest of a folder
        writable = [tree.root.parent, results, Path(private), *tree.shared]
        write_rules(Path(file.name), rules | {path.resolve(): Access.WRITE for path in writable})
        yield variables | {RULES_VARIABLE: file.name}


def hidden_files(tree: Tree) -> list[Path]:
    """The working tree's side of the change. A revision that reaches for it, by whatever way, then fails."""
    files = [tree.working / name for name in tree.changed if is_code(name) or (tree.root / name).exists()]
    files = files if can_hide(tree.working) else []
    compiled = [pyc for file in files if file.suffix == ".py" for pyc in file.parent.glob(f"__pycache__/{file.stem}.*")]
    return [
        file
        for file in files + compiled
        if os.path.isfile(file) and not file.is_symlink() and not file.is_relative_to(PACKAGE)  # noqa: PTH113
    ]
