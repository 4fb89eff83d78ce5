"""`gpuledger validate`: every built-in target on this machine's GPU, checked against its declaration."""

import os
from contextlib import chdir
from pathlib import Path

from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.errors import InputError
from gpuledger.files import staged
from gpuledger.locations import BUNDLED
from gpuledger.pipeline.index import entry_for
from gpuledger.pipeline.plan import load_plan
from gpuledger.project import run_pipeline
from gpuledger.report.markdown import render_whole

VALIDATION = "validation.md"


def validate_machine(folder: Path) -> tuple[bool, Path]:
    """Passes only if every target really ran: one that was skipped has proved nothing."""
    wanted, existing = (BUNDLED / "config" / "validation.yaml").read_text(encoding="utf-8"), folder / DEFAULT_CONFIG
    if (
        os.path.lexists(existing)
        and not (folder / VALIDATION).exists()
        and existing.read_text(encoding="utf-8") != wanted
    ):
        raise InputError(f"{existing}: belongs to a project of its own. Give `--out` a new folder.")
    with staged(existing.parent) as scratch:
        (scratch / existing.name).write_text(wanted, encoding="utf-8")
    # Everything again: a cached capture says nothing about today's driver.
    status = run_pipeline(["--forceall"], folder.absolute())
    with chdir(folder):
        plan = load_plan([], {}, {}, check=False)
        not_run = plan.not_run(scheduled=False)
        entries = [entry_for(target, not_run) for target in plan.targets.values()]
    analyses = [entry.analysis for entry in entries if entry.analysis]
    is_real = not any(analysis["provenance"]["synthetic"] for analysis in analyses)
    passed = status == 0 and is_real and all(entry.state == "done" for entry in entries)
    with staged(folder) as scratch:
        text = render_whole("validation.md.j2", entries=entries, analyses=analyses, passed=passed, is_real=is_real)
        (scratch / VALIDATION).write_text(text, encoding="utf-8")
    return passed, folder / VALIDATION
