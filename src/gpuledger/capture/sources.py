"""Which version of a workload ran: digests of its sources, and the state of its repository."""

import glob
import subprocess
from collections.abc import Iterator
from pathlib import Path

from gpuledger.common.digests import DigestCache, Signature, signature
from gpuledger.common.errors import InputError
from gpuledger.common.locations import CUDA_TARGETS, RESULTS
from gpuledger.config.model import Workload

SCRIPT_SUFFIXES = (".py", ".sh", ".jl")


def source_digests(workload: Workload, cache: DigestCache) -> dict[str, str]:
    digests = {}
    for name, file in sorted(dict(_source_files(workload)).items()):
        if (digest := cache.of(file)) is None:
            raise InputError(f"{file}: a source of '{workload.name}' cannot be read. Check its permissions.")
        digests[name] = digest
    return digests


def source_signatures(workload: Workload) -> dict[Path, Signature | None]:
    return {file: signature(file) for _, file in _source_files(workload)}


def _source_files(workload: Workload) -> Iterator[tuple[str, Path]]:
    if workload.builtin:
        shared = [CUDA_TARGETS / name for name in ("support.py", "spin.cuh", "device_marks.py", "device_marks.cuh")]
        own = [file for file in CUDA_TARGETS.glob(f"{workload.builtin}.*") if file.suffix != ".yaml"]
        yield from ((f"cuda_targets/{file.name}", file) for file in own + shared * ("pycuda" in workload.requires))
    # The program and its scripts count unasked. Other arguments do not: they may be files that it writes.
    for position, argument in enumerate(workload.command):
        file = Path(workload.workdir, argument)
        is_program = not position and "/" in argument and not argument.startswith("/")
        if (is_program or argument.endswith(SCRIPT_SUFFIXES)) and len(argument) < 255 and file.is_file():
            yield str(file), file
    for source in workload.sources:
        files = next(
            filter(None, (_matching(Path(base) / Path(source).expanduser()) for base in (".", workload.workdir))), None
        )
        if not files:
            raise InputError(
                f"workload '{workload.name}': `sources` names {source}, which matches no file. "
                "Paths start at the project's folder."
            )
        yield from ((str(file), file) for file in files)


def _matching(source: Path) -> list[Path]:
    pattern = glob.escape(str(source)) if source.exists() else str(source)
    matches = glob.glob(f"{pattern}/**" if source.is_dir() else pattern, recursive=True)  # noqa: PTH207 (skips hidden files)
    files = (Path(match) for match in matches)
    return [
        f
        for f in files
        if f.is_file() and "__pycache__" not in f.parts and not f.absolute().is_relative_to(RESULTS.absolute())
    ]


def git_state(folder: Path) -> tuple[str | None, bool | None]:
    """The commit, and whether anything but the pipeline's own output differs from it."""

    def git(*arguments: str) -> str | None:
        try:
            done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)
        except OSError:
            return None
        return None if done.returncode else done.stdout.decode(errors="replace")

    commit, top = git("rev-parse", "HEAD"), git("rev-parse", "--show-toplevel")
    if not commit or not top:
        return None, None
    ours = [path for path in (RESULTS.resolve(), Path(".snakemake").resolve()) if path.is_relative_to(top.strip())]
    changes = git(
        "status",
        "--porcelain",
        "--",
        ":/",
        *(f":(top,literal,exclude){path.relative_to(top.strip())}" for path in ours),
    )
    return commit.strip(), None if changes is None else bool(changes)
