"""The comparison of two commits, from the analyses that their captures left under raw/."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuledger.commands.commits.bench import Bench
from gpuledger.commands.sharing import publish_comparison
from gpuledger.common.digests import data_digest
from gpuledger.common.errors import InputError
from gpuledger.common.files import scratch_folder
from gpuledger.comparison.build import compare_runs
from gpuledger.comparison.scope_stats import AnalysedRun
from gpuledger.config.model import DEFAULT_MARGIN
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.filenames import ANALYSIS, COMPARISON, RUNS
from gpuledger.formats.reading import load_runs
from gpuledger.history.events import Event
from gpuledger.history.records import SHORT, run_id
from gpuledger.history.tracks import Point
from gpuledger.pipeline.plan.pairing import at_commit
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.sides import locate_sides
from gpuledger.report.files import write_comparison

COMPARISONS = "comparisons"


class CommitRuns(NamedTuple):
    commit: str
    folder: Path
    runs: Sequence[AnalysedRun]
    first: int = 0  # of the runs that count


def compare_commits(history: Path, label: str, before: CommitRuns, after: CommitRuns) -> tuple[Path, Comparison]:
    """The folder is named after the runs too, so that no two clones write different files under one name."""
    old, new = (side.runs[side.first :] for side in (before, after))
    name = f"{_prefix(before.commit, after.commit, label)}{data_digest(list(map(run_id, (*old, *new))))[:6]}"
    out = history / COMPARISONS / name
    comparison = compare_runs([run.analysis for run in old], [run.analysis for run in new], (), DEFAULT_MARGIN)
    firsts = (side.folder / (f"{RUNS}/{side.first + 1}" if side.first else "") / ANALYSIS for side in (before, after))
    locate_sides(comparison, next(firsts), next(firsts), out)
    with scratch_folder(out) as built:
        write_comparison(built, comparison)
        publish_comparison(built, out)
    return out, comparison


def comparison_of(bench: Bench, target: Target, machine: str, event: Event) -> Path | None:
    """One that was made before; else a new one, if both commits' analyses are still here."""
    history, prefix = bench.folder_of(target), _prefix(event.before.commit, event.after.commit, machine)
    if made := sorted((history / COMPARISONS).glob(f"{prefix}*/{COMPARISON}")):
        return made[0].parent
    before, after = (_runs_behind(bench, target, point) for point in (event.before, event.after))
    return compare_commits(history, machine, before, after)[0] if before and after else None


def _prefix(before: str, after: str, label: str) -> str:
    return f"{before[:SHORT]}-{after[:SHORT]}.{label}."


def _runs_behind(bench: Bench, target: Target, point: Point) -> CommitRuns | None:
    for folder in bench.project.glob(str(at_commit(target, point.commit).result.built("render", "*"))):
        with suppress(InputError):
            runs = list(map(AnalysedRun, load_runs(folder)))
            if run_id(runs[0]) in point.run_ids:
                return CommitRuns(point.commit, folder, [run for run in runs if run_id(run) in point.run_ids])
    return None
