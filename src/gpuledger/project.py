"""gpuledger in someone else's repository: `init` and `run`."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuledger.errors import InputError
from gpuledger.locations import BUNDLED, CUDA_TARGETS, PACKAGE, SNAKEFILE
from gpuledger.pipeline.plan import load_plan
from gpuledger.pipeline.status import IGNORE_RULES
from gpuledger.schemas import schema_text


def _write_new(path: Path, text: str) -> str:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            return f"kept {path}"
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose a writable folder.") from None
    return f"wrote {path}"


def initialize(folder: Path) -> Iterator[str]:
    yield _write_new(
        folder / "config" / "config.yaml", (PACKAGE / "config" / "starter.yaml").read_text(encoding="utf-8")
    )
    yield _write_new(folder / "config" / "config.schema.json", schema_text("config"))
    yield _write_new(folder / "results" / ".gitignore", IGNORE_RULES)
    # Its own rules, so that the project's .gitignore need not be edited.
    yield _write_new(folder / ".snakemake" / ".gitignore", "*\n")
    yield "Add your workload to config/config.yaml, then run `gpuledger run` in that project."


def copy_device_marks(folder: Path) -> Iterator[str]:
    for name in ("device_marks.cuh", "device_marks.py"):
        yield _write_new(folder / name, (CUDA_TARGETS / name).read_text(encoding="utf-8"))


def run_pipeline(arguments: Sequence[str], folder: Path = Path()) -> int:
    """Returns 0, or 1 if a job failed."""
    options = {argument.partition("=")[0] if argument.startswith("--") else argument[:2] for argument in arguments}
    if folder == Path() and not options & {
        "--configfile",
        "--configfiles",
        "--config",
        "-C",
        "--directory",
        "-d",
        "--help",
        "--version",
    }:
        load_plan([], {}, {}, check=True)  # a bad config is reported at once, and as bad input
    defaults = ["--snakefile", str(SNAKEFILE), "--workflow-profile", str(BUNDLED / "profiles" / "default")]
    if not options & {"--cores", "-c", "--jobs", "-j"}:
        defaults += ["--cores", "4"]
    # Ours go last: several of Snakemake's options take any number of words.
    status = subprocess.run([sys.executable, "-m", "snakemake", *arguments, *defaults], cwd=folder).returncode
    return status if status in (0, 2) else 1
