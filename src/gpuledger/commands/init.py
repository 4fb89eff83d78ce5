"""gpuledger in someone else's repository: `init` and `device-marks`."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.locations import CUDA_TARGETS, PACKAGE
from gpuledger.formats.schemas import schema_text
from gpuledger.pipeline.publish.publishing import IGNORE_RULES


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
