"""One invocation of Snakemake, as the rules see it: their inputs, the command of their jobs, and the hooks."""

import atexit
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

import orjson

from gpuledger.common.errors import InputError
from gpuledger.common.files import make_ignored_folder
from gpuledger.common.locations import RESULTS
from gpuledger.common.messages import is_marking, say
from gpuledger.formats.filenames import INDEX
from gpuledger.pipeline import publishing
from gpuledger.pipeline.adopting import adopt_earlier_captures
from gpuledger.pipeline.cache.reuse import write_planned
from gpuledger.pipeline.checking import check
from gpuledger.pipeline.failures import reporting_errors
from gpuledger.pipeline.jobs import THREAD_VARIABLES, Briefing
from gpuledger.pipeline.outdated import additions_to_make, outputs_to_make
from gpuledger.pipeline.paths import TOP, Run
from gpuledger.pipeline.plan import Plan, load_plan
from gpuledger.pipeline.recapturing import EARLIER_RELEASE, runs_to_capture_again, start_of
from gpuledger.pipeline.recovery import ignore_snakemake_folder, join_running_pipelines, leave_running_pipelines
from gpuledger.pipeline.results import ComparisonJob, Result
from gpuledger.pipeline.snakemake_internals import Snakemake, job_failure, untracked
from gpuledger.pipeline.targets import Target
from gpuledger.pipeline.telling import age_of_reused, why_captured_again


@dataclass
class Request:
    """How `gpuledger run` and the Snakefile, which share a process but no call, reach each other."""

    selection: list[str] = field(default_factory=list)  # WORKLOAD[/DEVICE]; empty for all
    against: str | None = None
    session: "Session | None" = None


REQUEST = Request()


class Session:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.snakemake = snakemake = Snakemake(workflow)
        self.folder, self.has_run_jobs, self.will_run_jobs = Path.cwd(), False, False
        self.asked_for: dict[str, Result] = {}
        self.is_locked_out = self._is_alone = self._has_asked_to_publish = False
        if snakemake.is_main_process:
            ignore_snakemake_folder()
        try:
            # A cluster job need not look at the other targets' files.
            is_main = snakemake.is_main_process
            chosen = {word.partition("/")[0] for word in REQUEST.selection}
            self._plan = load_plan(
                snakemake.config_files,
                config,
                snakemake.config_overrides,
                is_main,
                not is_main,
                REQUEST.against,
                chosen,
            )
            selected = self._plan.select(REQUEST.selection)
            self._selected = [result for result in selected if result not in self._plan.unusable]
            self._unusable = [result for result in selected if result in self._plan.unusable]
            if self._unusable and not self._selected:
                raise InputError(self._problems)
        except InputError as error:
            say(f"error: {error}")
            sys.exit(2)
        self._looks, self._said = dict[Path, ComparisonJob](), set[str]()
        self.config, REQUEST.session = self._plan.config, self

    @cached_property
    def plan(self) -> Plan:
        """First used by an input function: only then does Snakemake know how, and whether, it will run jobs."""
        self._plan.scheduled, self.will_run_jobs = self.snakemake.is_scheduled, self.snakemake.will_run_jobs
        if self.will_run_jobs:
            self._lock, self._is_alone = join_running_pipelines()
            if self._is_alone and any(path.is_relative_to(RESULTS) for path in self.snakemake.locked_paths()):
                self.snakemake.unlock()
            self.snakemake.when_locked_out(self._explain_lock)
            self.snakemake.run_in_threads("publish.smk")
            self.snakemake.add_hooks(self._start, self._publish)
            atexit.register(self._remove_trees)
            atexit.register(self._save_digests)
            atexit.register(self._mention_ages)
        return self._plan

    @property
    def _problems(self) -> str:
        return "\n".join(dict.fromkeys(self._plan.unusable[result] for result in self._unusable))

    def target(self, wildcards: Any) -> Target:
        return self.plan.target(wildcards.workload, wildcards.device)

    def run(self, wildcards: Any) -> Run:
        return self.target(wildcards).run(wildcards.run)

    def result(self, wildcards: Any) -> Result:
        if "comparison" in wildcards.keys():  # noqa: SIM118 (a list of values, which has names too)
            return self.plan.result(f"comparison {wildcards.comparison}/{wildcards.device}")
        return self.target(wildcards)

    # The input functions. Each also forces what it finds outdated, which Snakemake could not know.

    def stamps(self, _: Any = None) -> list[str]:
        """raw/checked of all that is wanted and can be made here."""
        self.asked_for |= {result.subject: result for result in (*self._selected, *self._unusable)}
        if self._unusable:  # the index then fails, once all else is done
            self._say_once(f"error: {self._problems}")
            self.snakemake.force([RESULTS / INDEX])
        self._forget_incomplete([RESULTS / INDEX])
        self._force_if_unpublished(RESULTS / INDEX)
        return [str(result.result.checked) for result in self._selected if not self.plan.why_not_run(result)]

    def event_csvs(self, _: Any = None) -> list[str]:
        receipts = []
        for target in self._selected:
            if isinstance(target, Target) and target.wants_event_csvs and not self.plan.why_not_run(target):
                for run in (part for repeat in target.repeats for part in target.parts(repeat)):
                    receipts.append(target.event_csvs(run).receipt)
                    if not target.event_csvs(run).is_intact():
                        products = target.event_csvs(run), target.export(run)
                        self.snakemake.force(product.receipt for product in products if not product.is_intact())
        self._forget_incomplete(receipts)
        return list(map(str, receipts))

    def built(self, wildcards: Any) -> str:
        """The receipt of a target's reports. Its stale stages are forced to run."""
        target = self.target(wildcards)
        self._ask_for(target)
        self._forget_incomplete(target.outputs)
        self.snakemake.force(outputs_to_make(target))
        if self.will_run_jobs:
            adopt_earlier_captures(target)
        if reason := why_captured_again(target):
            self._say_once(f"Capturing {target.name} again: {reason}.")
        return str(target.reports.receipt)

    def compared(self, wildcards: Any, checkpoint: Any) -> list[str]:
        """The receipt of each look at a comparison. Snakemake calls this again whenever one has been built."""
        job: Any = self.result(wildcards)
        self._ask_for(job)
        receipts = []
        while job:
            self._looks[job.product.receipt] = job
            self._forget_incomplete(job.outputs + [own for side in job.sides.values() for own in _added(job, side)])
            self.snakemake.force(additions_to_make(job))
            self._capture_together()
            checkpoint.get(**dict(wildcards.items()), look=job.look, key=job.product.key)  # raises until it is built
            receipts.append(str(job.product.receipt))
            following = job.next_look if self._can_add_runs(job) else None
            if following and not following.product.is_intact():
                self._say_once(f"{job.subject}: {_why_another_look(job, following)}.")
            job = following
        return receipts

    def _ask_for(self, result: Result) -> None:
        self.asked_for[result.subject] = result
        self._forget_incomplete([*_published(result), result.result.checked])
        if not publishing.is_published(result):
            self.snakemake.force(_published(result))

    def _can_capture(self, job: ComparisonJob) -> bool:
        is_possible = self.plan.scheduled or not any(map(self.plan.why_not_captured, job.sides.values()))
        return job.before.is_captured and is_possible

    def _can_add_runs(self, job: ComparisonJob) -> bool:
        """Not to the captures of an earlier release: an upgrade must cost no GPU time."""
        return self._can_capture(job) and start_of(job.after, job.after.runs[0]) != EARLIER_RELEASE

    def _capture_together(self) -> None:
        for side, run in runs_to_capture_again(filter(self._can_capture, self._looks.values())):
            self.snakemake.force([side.manifest(run)])
            if run in side.runs:
                self._say_once(f"Capturing {side.name} again: both sides of a comparison are captured together.")

    def _say_once(self, message: str) -> None:
        if message not in self._said and self.snakemake.is_main_process:
            self._said.add(message)
            say(message)

    def published(self, wildcards: Any) -> list[str]:
        """What a check waits for."""
        result = self.result(wildcards)
        if not publishing.is_checked(result):
            self.snakemake.force([result.result.checked])
        self._force_if_unpublished(result.result.checked)
        return list(map(str, _published(result)))

    def _force_if_unpublished(self, output: Path) -> None:
        """Snakemake calls no hook when it has nothing to do. One job is enough to get labels and the index renewed."""
        if not self._has_asked_to_publish:
            self._has_asked_to_publish = True
            if not publishing.is_all_published(self.plan):
                self.snakemake.force([output])

    def _forget_incomplete(self, outputs: list[Path]) -> None:
        """Our jobs write whole files or none."""
        if self.plan and self._is_alone:
            self.snakemake.forget_incomplete(outputs)

    # The jobs. These three are done at once, and by the one process that knows what was asked for.

    def publish(self, wildcards: Any, log: str) -> None:
        result = self.result(wildcards)
        with reporting_errors(result.subject, Path(log), job_failure()):
            result.reports.opened()
            publishing.publish(self.plan, result)

    def check(self, wildcards: Any, log: str) -> None:
        with reporting_errors(self.result(wildcards).subject, Path(log), job_failure()):
            check(self.result(wildcards))

    def write_index(self, log: str) -> None:
        with reporting_errors(INDEX, Path(log), job_failure()):
            publishing.publish_all(self.plan)
        if self._unusable:
            raise job_failure()

    def job(self, stage: str) -> dict[str, Callable[[Any, Any], str]]:
        """The params of any other rule. Moving the installation must not spend GPU time, so none is tracked."""

        def describe(wildcards: Any) -> str:
            subject = self.result(wildcards).subject  # first, since on a node this adds a revision to the plan
            return orjson.dumps([self._briefing, stage, subject]).decode()

        script = self.snakemake.beside_rules("../scripts/job.py")
        return {
            "python": untracked(lambda _: sys.executable),
            "script": untracked(lambda _: script),
            "job": untracked(describe),
        }

    @cached_property
    def _briefing(self) -> str:
        threads = {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}
        descriptor, name = tempfile.mkstemp(prefix="gpuledger-plan-")
        atexit.register(Path(name).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as file:
            pickle.dump(Briefing(self.plan, threads, is_marking()), file)
        return name

    def _explain_lock(self) -> None:
        self.is_locked_out = True
        say(
            "error: another pipeline in this folder is working on the same files. Wait for it to end, or stop it. "
            "Use --unlock only if you are sure that none is running, here or on another machine."
        )

    def _start(self) -> None:
        self.has_run_jobs = True
        for number in (signal.SIGINT, signal.SIGTERM):
            self._stop_jobs_on(number)
        self._publish()  # now, so that what is outdated is labelled even if this run is killed
        if self.plan.scheduled:
            self._save_digests()  # or each rank's job would read every rank's report
        for result in self.asked_for.values() if self.plan.scheduled else ():
            if isinstance(result, Target) and result.is_captured and result not in self.plan.unusable:
                write_planned(result.result, result.planned)
        for result in self.asked_for.values() if not is_marking() else ():
            if (
                isinstance(result, Target)
                and result not in self.plan.unusable
                and (reason := self.plan.why_not_run(result))
            ):
                say(f"Not run: {result.name}: {reason}.")

    def _stop_jobs_on(self, number: int) -> None:
        """By itself Snakemake waits for its local jobs, which can mean the rest of a long capture."""
        theirs = signal.getsignal(number)

        def handle(received: int, frame: FrameType | None) -> None:
            Path(self._briefing).unlink(missing_ok=True)
            if callable(theirs):
                theirs(received, frame)

        if callable(theirs):
            with suppress(ValueError):  # not the main thread
                signal.signal(number, handle)

    def _publish(self) -> None:
        try:
            publishing.publish_all(self.plan)
        except (InputError, OSError) as error:
            say(f"error: {RESULTS} could not be brought up to date: {error}")

    def _mention_ages(self) -> None:
        """At exit, since Snakemake calls no hook when it has nothing to do. `gpuledger run` says it in its summary."""
        with suppress(OSError), chdir(self.folder):
            for name, result in self.asked_for.items() if not is_marking() else ():
                if result not in self.plan.unusable and (age := age_of_reused(result)):
                    say(f"{name}: {age}")

    def _remove_trees(self) -> None:
        with suppress(OSError), chdir(self.folder):
            leave_running_pipelines(self._lock)

    def _save_digests(self) -> None:
        with suppress(OSError), chdir(self.folder):
            make_ignored_folder(TOP.raw)
            self._plan.digests.save()


def _published(result: Result) -> list[Path]:
    return [result.result.path / name for name in (result.json_name, result.report_name)]


def _added(job: ComparisonJob, side: Target) -> list[Path]:
    """The outputs of all the jobs that a look adds to one side."""
    runs = job.added_runs(side)
    return [*map(side.manifest, runs), *side.receipts(runs), *(timing.receipt for timing in job.timings(side))]


def _why_another_look(job: ComparisonJob, following: ComparisonJob) -> str:
    if following.least_runs > job.least_runs:
        return f"a gate is undecided, so each side gets {following.least_runs} runs"
    return "fewer traced calls could explain the verdict, so both sides are timed without the profiler too"
