"""The rules' input functions for what people ask for: results, their files, and the index.

Snakemake reruns a job only for a missing or an older file. So each function here also forces the jobs behind its goal
whose outputs are outdated by their content.
"""

import sys
from pathlib import Path
from typing import Any

from gpuledger.common.errors import InputError
from gpuledger.common.locations import RESULTS
from gpuledger.common.messages import say
from gpuledger.formats.filenames import INDEX
from gpuledger.pipeline.cache.earlier import adopt_earlier_captures
from gpuledger.pipeline.cache.outdated import (
    additions_to_make,
    outdated,
    outputs_to_make,
    why_not_captured,
    why_not_run,
)
from gpuledger.pipeline.cache.recapturing import EARLIER_RELEASE, runs_to_capture_again, start_of
from gpuledger.pipeline.cache.telling import why_captured_again
from gpuledger.pipeline.engine.session import Session
from gpuledger.pipeline.plan.comparisons import ComparisonJob, Result
from gpuledger.pipeline.plan.paths import UNPROFILED, Run
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.publish.publishing import is_published_and_checked

_WITHOUT_SQLITE = {"csv": "CSV", "torch": "PyTorch's JSON"}


class Goals:
    def __init__(self, session: Session) -> None:
        self._session, self._force = session, session.snakemake.force
        self._looks: dict[Path, ComparisonJob] = {}

    def target(self, wildcards: Any) -> Target:
        target = self._session.plan.result(
            f"{wildcards.workload}/{wildcards.device}{wildcards.variant}{wildcards.commit}"
        )
        assert isinstance(target, Target)
        return target

    def run(self, wildcards: Any) -> Run:
        return self.target(wildcards).run(wildcards.run)

    def comparison(self, wildcards: Any) -> ComparisonJob:
        job = self._session.plan.result(f"comparison {wildcards.comparison}/{wildcards.device}{wildcards.variant}")
        assert isinstance(job, ComparisonJob)
        return job

    def checked_results(self, _: Any = None) -> list[Path]:
        """raw/checked of each selected result that can be made here."""
        plan = self._session.plan
        for result in plan.selected:
            self._session.ask_for(result)
        if plan.problems:  # the index then fails, once all else is done
            self._session.say_once(f"error: {plan.problems}")
            self._force([RESULTS / INDEX])
        return [result.result.checked for result in plan.selected if not (result.problem or why_not_run(plan, result))]

    def wanted_csvs(self, _: Any = None) -> list[Path]:
        """An event CSV of each run whose config has `event_csvs`."""
        plan = self._session.plan
        targets = (t for t in plan.targets.values() if t.wants_event_csvs and t in plan.selected)
        runs = ((t, part) for t in targets if not why_not_run(plan, t) for run in t.repeats for part in t.parts(run))
        return [target.event_csvs(run).output for target, run in runs if target.trace_kind(run) not in _WITHOUT_SQLITE]

    def reports_of_revisions(self, _: Any = None) -> list[Path]:
        plan = self._session.plan
        for result in plan.everything:
            self._session.ask_for(result)
        return [self._rendered(target) for target in plan.targets.values() if not why_not_run(plan, target)]

    def rendered(self, wildcards: Any) -> Path:
        return self._rendered(self.target(wildcards))

    def _rendered(self, target: Target) -> Path:
        """A target's report, as it is built under raw/."""
        session = self._session
        self._ask_for(target)
        self._force_if_present(outputs_to_make(target))
        captures = Path().glob(str(target.run("*").manifest(target.capture_key)))
        timings = target.result.raw.glob(f"*/*/{UNPROFILED}")
        session.snakemake.forget_other_commands([*captures, *timings, *target.metric_files])
        if session.will_run_jobs:
            adopt_earlier_captures(target)
        if reason := why_captured_again(target):
            session.say_once(f"Capturing {target.name} again: {reason}.")
        return target.reports.output

    def sqlite(self, wildcards: Any) -> Path:
        """A run's export, or the imported SQLite file itself."""
        target, run = self.target(wildcards), self.run(wildcards)
        if run not in (parts := [part for whole in target.runs for part in target.parts(whole)]):
            raise InputError(f"{target.name} has no run {run.label}. Its first is {parts[0].label}.")
        if kind := _WITHOUT_SQLITE.get(target.trace_kind(run)):
            raise InputError(
                f"The trace of {target.name} is {kind}, so there is no SQLite file to take or to export from."
            )
        if not target.needs_export(run):
            return target.paths_for(run)[0]
        self._force_if_present(outdated([target.export(run)]))
        return target.export(run).output

    def renew_sqlite_copy(self, wildcards: Any) -> None:
        self.sqlite(wildcards)
        self._force_if_present([self.run(wildcards).sqlite_copy])  # left by a rule that failed, and perhaps changed it

    def renew_csvs(self, wildcards: Any) -> None:
        self.sqlite(wildcards)
        self._force_if_present(outdated([self.target(wildcards).event_csvs(self.run(wildcards))]))

    def looks(self, wildcards: Any, checkpoint: Any) -> list[Path]:
        """The output of each look at a comparison. Snakemake calls this again whenever one has been built."""
        job: ComparisonJob | None = self.comparison(wildcards)
        self._ask_for(self.comparison(wildcards))
        outputs = []
        while job:
            self._looks[job.product.output] = job
            self._force_if_present(additions_to_make(job))
            self._capture_together()
            checkpoint.get(**dict(wildcards.items()), look=job.look, key=job.product.key)  # raises until it is built
            outputs.append(job.product.output)
            following = job.next_look if self._can_add_runs(job) else None
            if following and not following.product.is_intact():
                self._session.say_once(f"{job.subject}: {_why_another_look(job, following)}.")
            job = following
        return outputs

    def _force_if_present(self, outputs: list[Path]) -> None:
        """Snakemake sees by itself that a file is missing, and whether any job needs it."""
        self._force(filter(Path.exists, outputs))

    def _ask_for(self, result: Result) -> None:
        if reason := why_not_run(self._session.plan, result):  # so it was asked for by a path
            say(f"error: {result.subject} cannot be made, as {reason}.")
            sys.exit(1)
        self._session.ask_for(result)
        if not is_published_and_checked(result):
            self._force([result.result.checked])

    def _can_capture(self, job: ComparisonJob) -> bool:
        obstacles = (why_not_captured(self._session.plan, side) for side in job.sides.values())
        return job.before.is_captured and not any(obstacles)

    def _can_add_runs(self, job: ComparisonJob) -> bool:
        """No runs are added to the captures of an earlier release, since an upgrade must cost no GPU time."""
        return self._can_capture(job) and start_of(job.after, job.after.runs[0]) != EARLIER_RELEASE

    def _capture_together(self) -> None:
        for side, run in runs_to_capture_again(filter(self._can_capture, self._looks.values())):
            self._force([side.manifest(run)])
            if run in side.runs:
                self._session.say_once(
                    f"Capturing {side.name} again: both sides of a comparison are captured together."
                )


def _why_another_look(job: ComparisonJob, following: ComparisonJob) -> str:
    if following.least_runs > job.least_runs:
        return f"a gate is undecided, so each side gets {following.least_runs} runs"
    return "fewer traced calls could explain the verdict, so both sides are timed without the profiler too"
