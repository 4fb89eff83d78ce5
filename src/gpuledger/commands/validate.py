"""`gpuledger validate`: every built-in target on this machine's GPU, checked against its declaration."""

import os
from contextlib import chdir
from pathlib import Path

from gpuledger.commands.pairs import BAR, judge_pairs
from gpuledger.commands.run import run_pipeline
from gpuledger.common.errors import InputError
from gpuledger.common.locations import BUNDLED
from gpuledger.config.load import DEFAULT_CONFIG
from gpuledger.formats.filenames import VALIDATION
from gpuledger.pipeline.plan.comparisons import Result
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.planning import load_plan
from gpuledger.pipeline.publish.ownership import OwnedFolder, publish_text
from gpuledger.pipeline.publish.status import status_of
from gpuledger.report.markdown import render_whole

# Most workstations have one GPU, and environment.yml has no PyTorch. The report says what was not run for that.
OPTIONAL = {"two_gpus", "torch"}


def _is_optional(result: Result) -> bool:
    return isinstance(result, Target) and not OPTIONAL.isdisjoint(result.workload.requires)


def validate_machine(folder: Path) -> tuple[bool, Path]:
    """Passes only if every target that is not optional really ran, and each pair's gain was as predicted."""
    config = folder / DEFAULT_CONFIG
    is_earlier_validation = (folder / VALIDATION).exists() or OwnedFolder(config.parent).is_ours(config.name)
    if os.path.lexists(config) and not is_earlier_validation:
        raise InputError(f"{config}: belongs to a project of its own. Give `--out` a new folder.")
    publish_text(config, (BUNDLED / "config" / "validation.yaml").read_text(encoding="utf-8"))
    # Everything again: a cached capture says nothing about today's driver.
    status = run_pipeline(["--forceall"], folder.absolute())
    with chdir(folder):
        plan = load_plan()
        statuses = [status_of(plan, target) for target in plan.targets.values()]
        pairs = judge_pairs(statuses)
    analyses = [target.content for target in statuses if target.content]
    is_real = not any(analysis["provenance"]["synthetic"] for analysis in analyses)
    owed = [target for target in statuses if target.state != "not run" or not _is_optional(target.result)]
    passed = status == 0 and is_real and all(target.state == "done" for target in owed)
    passed = passed and all(pair.state != "failed" for pair in pairs)
    text = render_whole(
        "validation.md.j2", targets=statuses, pairs=pairs, bar=BAR, analyses=analyses, passed=passed, is_real=is_real
    )
    publish_text(folder / VALIDATION, text)
    return passed, folder / VALIDATION
