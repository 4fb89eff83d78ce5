"""Cache keys. A stage's key is a digest of the key before it, its own settings, and its own code."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpuledger.common.digests import data_digest, file_digest
from gpuledger.common.locations import PACKAGE, SCRIPTS, TEMPLATES

KEY_LENGTH = 16
_IMPORT = re.compile(r"from gpuledger([\w.]*) import (\([^)]*\)|.*)")
# These decide where and when a stage runs, and not what it makes.
_SCHEDULING = [PACKAGE / "pipeline" / name for name in ("plan", "cache", "publish", "engine")]
_OTHER_SCRIPTS = {"analyse": ["survey", "analyse_ranks"]}  # beside the one with the stage's name


class CodeDigests(NamedTuple):
    """Export has none: the nsys that can read a report may be gone by the next upgrade of gpuledger."""

    synthetic: str
    attribute: str
    analyse: str
    render: str
    compare: str


def key_of(*parts: object) -> str:
    return data_digest(list(parts))[:KEY_LENGTH]


@cache
def code_digests() -> CodeDigests:
    scripts = [[stage, *_OTHER_SCRIPTS.get(stage, [])] for stage in CodeDigests._fields[1:]]
    starts = [[PACKAGE / "synthetic" / "example.py"], *([SCRIPTS / f"{name}.py" for name in own] for own in scripts)]
    return CodeDigests(*(key_of(*sorted(map(file_digest, code_of(*own)))) for own in starts))


def code_of(*starts: Path) -> set[Path]:
    """Scripts, the modules of ours that they import, and their data. Snakemake sees none of these."""
    found, waiting = set[Path](), list(starts)
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _used_by(file) if file.suffix == ".py" else ()
    return found


@cache
def _used_by(module: Path) -> list[Path]:
    text, used = module.read_text(encoding="utf-8"), [module.with_suffix(".yaml")]
    # The package's own __init__ has the version, and names the whole interface without loading it.
    for package, names in _IMPORT.findall(text) if module != PACKAGE / "__init__.py" else ():
        path = PACKAGE.joinpath(*package.split("."))
        used += [path.with_suffix(".py"), path / "__init__.py", *(path / f"{n}.py" for n in re.findall(r"\w+", names))]
        used += TEMPLATES.rglob("*.j2") if "TEMPLATES" in names else ()
    return [file for file in used if file.is_file() and not any(map(file.is_relative_to, _SCHEDULING))]
