"""gpuledger in someone else's repository: `init` and `device-marks`."""

import os
from pathlib import Path

from gpuledger.common.errors import InputError
from gpuledger.common.locations import CUDA_TARGETS, PACKAGE
from gpuledger.formats.schemas import schema_text
from gpuledger.pipeline.publish.publishing import IGNORE_RULES


def _write_new(texts: dict[Path, str]) -> dict[str, list[str]]:
    """The files that it `wrote`, and those that it `kept`."""
    done: dict[str, list[str]] = {"wrote": [], "kept": []}
    for path, text in texts.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (is_there := os.path.lexists(path)):
                path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror}). Choose a writable folder.") from None
        done["kept" if is_there else "wrote"].append(str(path))
    return done


def initialize(folder: Path) -> dict[str, list[str]]:
    return _write_new(
        {
            folder / "config" / "config.yaml": (PACKAGE / "config" / "starter.yaml").read_text(encoding="utf-8"),
            folder / "config" / "config.schema.json": schema_text("config"),
            folder / "results" / ".gitignore": IGNORE_RULES,
            # Its own rules, so that the project's .gitignore need not be edited.
            folder / ".snakemake" / ".gitignore": "*\n",
        }
    )


def copy_device_marks(folder: Path) -> dict[str, list[str]]:
    names = ("device_marks.cuh", "device_marks.py")
    return _write_new({folder / name: (CUDA_TARGETS / name).read_text(encoding="utf-8") for name in names})
