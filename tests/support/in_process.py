"""Runs the whole pipeline in the test's own process, over a STAND-IN for Snakemake that runs one job after another.

The session, its decisions and every script are the real ones. test_pipeline.py holds the real Snakemake to the same.
"""

import io
import os
from contextlib import ExitStack, chdir, redirect_stderr, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from gpuledger.commands import driver
from gpuledger.commands.run import _follow
from gpuledger.common.messages import Mark
from gpuledger.pipeline.engine import session as sessions
from gpuledger.pipeline.engine.goals import Goals
from gpuledger.pipeline.plan.comparisons import ComparisonJob
from gpuledger.pipeline.plan.paths import TOP
from gpuledger.pipeline.publish.publishing import is_published_and_checked

from support.jobs import run_script


class JobFailed(Exception):
    pass


class NotBuilt(Exception):
    pass


class Wildcards(dict):
    __getattr__ = dict.__getitem__


class Scheduler:
    """What `Session` asks of Snakemake."""

    parents_config_files = ()
    config_files, config_overrides, is_main_process, is_scheduled, will_run_jobs = (), {}, True, False, True

    def __init__(self, _):
        self.forced, self.done, self.failed = set(), set(), set()

    def force(self, outputs):
        self.forced.update(outputs)

    def files_made_from(self, _):
        return []

    def forget_other_commands(self, _):
        pass


def wildcards_of(result):
    owner, _, rest = result.name.partition("/")
    return Wildcards(workload=owner, comparison=owner, device=rest, variant="", commit="")


class Pipeline:
    def __init__(self, session):
        self.session, self.plan, self.scheduler, self.goals = session, session.plan, session.snakemake, Goals(session)

    def job(self, result, script, output, is_needed, **options):
        scheduler = self.scheduler
        if output not in scheduler.done | scheduler.failed and is_needed:
            self.session.has_run_jobs = True
            if script not in ("export", "index"):  # as Snakemake does, but for outputs that it is told to `update`
                output.unlink(missing_ok=True)
            log = (result.result if result else TOP).log(script, *options.values(), output.stem.rpartition("-")[2])
            try:
                run_script(script, self.plan, result, log, **options)
                scheduler.done.add(output)
            except SystemExit:
                scheduler.failed.add(output)
        if output in scheduler.failed:
            raise JobFailed

    def product(self, result, script, product, **options):
        self.job(result, script, product.output, not product.is_intact(), **options)

    def measure(self, target, script, output, **options):
        self.job(target, script, output, output in self.scheduler.forced or not output.exists(), **options)

    def capture(self, runs):
        for target, run in sorted(runs, key=lambda own: -self.plan.capture_order(own[1])):
            with suppress(JobFailed):
                self.measure(target, "capture", target.manifest(run), run=run.label) if target.is_captured else None

    def analyse(self, target, run):
        if target.is_captured:
            self.measure(target, "capture", target.manifest(run), run=run.label)
        for part in target.parts(run):
            if target.needs_export(part) and not target.tables(part).is_intact():
                self.product(target, "export", target.export(part), run=part.label)
            self.product(target, "attribute", target.tables(part), run=part.label)
        if target.has_ranks and not target.analysis(run).is_intact():
            self.product(target, "survey", target.survey(run), run=run.label)
            for share in target.shares(run):
                self.product(target, "analyse_ranks", target.described(share), run=share.label)
        self.product(target, "analyse", target.analysis(run), run=run.label)

    def render(self, target):
        for run in target.runs:
            self.analyse(target, run)
        for number, file in enumerate(target.metric_files, 1):
            self.measure(target, "metrics", file, request=str(number))
        self.product(target, "render", target.reports)

    def compare(self, job):
        def look_at(look, **_):
            own = job.at(look)
            added = [(side, run) for side in own.sides.values() for run in own.added_runs(side)]
            self.capture(added)
            for side in own.sides.values():
                self.render(side)
            for side, run in added:
                self.analyse(side, run)
            timed = [(side, run) for side in own.sides.values() for run in own.runs_of(side) if own.is_timed]
            for side, run in sorted(timed, key=lambda own: -self.plan.capture_order(own[1])):
                self.product(side, "time_unprofiled", side.unprofiled(run), run=run.label)
            self.product(own, "compare", own.product, look=look)

        self.goals.looks(wildcards_of(job), SimpleNamespace(get=look_at))

    def revisions(self, forceall):
        wanted = self.goals.reports_of_revisions()
        targets = [target for target in self.plan.targets.values() if target.reports.output in wanted]
        self.scheduler.force(file for target in targets for file in target.measurements if forceall)
        self.capture([(target, run) for target in targets for run in target.runs])
        for target in targets:
            with suppress(JobFailed):
                self.render(target)
        return not self.scheduler.failed

    def run(self, forceall):
        """Whether all succeeded."""

        def not_built(**_):
            raise NotBuilt

        if sessions.REQUEST.revisions:
            return self.revisions(forceall)
        goals, stamps, succeeded = self.goals, self.goals.checked_results(), True
        results = [result for result in self.plan.results if result.result.checked in stamps]
        targets = [result for result in results if not isinstance(result, ComparisonJob)]
        for result in results:
            with suppress(NotBuilt):
                own = wildcards_of(result)
                goals.rendered(own) if result in targets else goals.looks(own, SimpleNamespace(get=not_built))
            self.scheduler.force(result.measurements if forceall and result in targets else ())
        self.capture([(target, run) for target in targets for run in target.runs])
        for result in results:
            try:
                self.render(result) if result in targets else self.compare(result)
                if result not in targets and any(
                    s.result.checked in self.scheduler.failed for s in result.sides.values()
                ):
                    raise JobFailed
                is_needed = not is_published_and_checked(result)
                self.job(result, "publish", result.result.checked, is_needed)
            except JobFailed:
                succeeded = False
        try:
            self.job(None, "index", TOP.path / "README.md", succeeded and bool(self.scheduler.forced))
        except JobFailed:
            succeeded = False
        return succeeded


def hear_in_process(arguments, folder, keeps_stdout_free):
    """In place of `hear_pipeline`, for a test that has its project as its folder and environment."""
    at = arguments.index("--directory")
    status, said = _drive(arguments[at + 1], arguments[:at] + arguments[at + 2 :], dict(os.environ), Path.cwd())
    heard = _follow(io.StringIO(said, newline="\n"), shows_all=False)
    heard.status = status
    return heard


def run_in_process(folder, arguments, environment):
    """As `gpuledger run ARGUMENTS`. Returns the exit status, and what it prints."""
    status, said = _drive(folder, arguments, environment, folder)
    lines = (f"{line}\n" for line in said.split("\n") if not line.startswith(Mark.OUTCOMES))
    return status, "".join(line[2:] if line.startswith(tuple(Mark)) else line for line in lines)


def _drive(folder, arguments, environment, start):
    def run_snakemake(words, choose_targets, _):
        choose_targets([word for word in words if word != "--forceall"])
        return Pipeline(sessions.Session(None, {})).run("--forceall" in words)

    said, request, at_exit = io.StringIO(), sessions.Request(), []
    with ExitStack() as stack:
        for replacing in (
            chdir(folder),
            redirect_stderr(said),
            patch.dict("os.environ", {name: str(value) for name, value in environment.items()}, clear=True),
            patch("tempfile.tempdir", environment["TMPDIR"]),
            patch("gpuledger.common.messages._is_marking", False),
            patch.multiple(sessions, Snakemake=Scheduler, REQUEST=request),
            patch.multiple(sessions, atexit=SimpleNamespace(register=at_exit.append)),
            patch.multiple(driver, run_snakemake=run_snakemake, REQUEST=request),
        ):
            stack.enter_context(replacing)
        try:
            status = driver.run(list(arguments), start)
        except SystemExit as stop:
            status = stop.code
        finally:
            for function in reversed(at_exit):
                function()
    return status, said.getvalue()
