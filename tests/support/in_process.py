"""Runs the whole pipeline in the test's own process, over a STAND-IN for Snakemake that runs one job after another.

The session, its decisions and every job are the real ones. test_pipeline.py holds the real Snakemake to the same.
"""

import io
from contextlib import ExitStack, chdir, redirect_stderr, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from gpuledger.common.messages import Mark
from gpuledger.pipeline import driver, publishing
from gpuledger.pipeline import session as sessions
from gpuledger.pipeline.jobs import run_job
from gpuledger.pipeline.results import ComparisonJob


class JobFailed(Exception):
    pass


class NotBuilt(Exception):
    pass


class Wildcards(dict):
    __getattr__ = dict.__getitem__


class Scheduler:
    """What `Session` asks of Snakemake."""

    config_files, config_overrides, is_main_process, is_scheduled, will_run_jobs = (), {}, True, False, True

    def __init__(self, _):
        self.forced, self.done, self.failed = set(), set(), set()

    def force(self, outputs):
        self.forced.update(outputs)

    def locked_paths(self):
        return []

    def __getattr__(self, name):
        assert name in ("forget_incomplete", "when_locked_out", "run_in_threads", "add_hooks")
        return lambda *_: None


def wildcards_of(result):
    owner, _, device = result.name.partition("/")
    return Wildcards({"comparison" if isinstance(result, ComparisonJob) else "workload": owner, "device": device})


class Pipeline:
    def __init__(self, session):
        self.session, self.plan, self.scheduler = session, session.plan, session.snakemake

    def job(self, result, stage, label, output, is_needed):
        scheduler = self.scheduler
        if output not in scheduler.done | scheduler.failed and is_needed:
            if not self.session.has_run_jobs:
                self.session._start()
            output.unlink(missing_ok=True)  # as Snakemake does
            log = result.result.log(stage, label or "job", output.stem.rpartition("-")[2])
            try:
                run_job(self.plan, stage, result.subject, label, output, log)
                scheduler.done.add(output)
            except SystemExit:
                scheduler.failed.add(output)
        if output in scheduler.failed:
            raise JobFailed

    def product(self, result, stage, label, product):
        self.job(result, stage, label, product.receipt, not product.is_intact())

    def measure(self, target, stage, label, output):
        self.job(target, stage, label, output, output in self.scheduler.forced)

    def capture(self, runs):
        for target, run in sorted(runs, key=lambda own: -self.plan.capture_order(own[1])):
            with suppress(JobFailed):
                self.measure(target, "capture", run.label, target.manifest(run)) if target.is_captured else None

    def analyse(self, target, run):
        if target.is_captured:
            self.measure(target, "capture", run.label, target.manifest(run))
        for part in target.parts(run):
            if target.needs_export(part) and not target.tables(part).is_intact():
                self.product(target, "export", part.label, target.export(part))
            self.product(target, "attribute", part.label, target.tables(part))
        self.product(target, "analyse", run.label, target.analysis(run))

    def render(self, target):
        for run in target.runs:
            self.analyse(target, run)
        for file in target.metric_files:
            self.measure(target, "metrics", "", file)
        self.product(target, "render", "", target.reports)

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
                self.product(side, "unprofiled", run.label, side.unprofiled(run))
            self.product(own, "compare", look, own.product)

        self.session.compared(wildcards_of(job), SimpleNamespace(get=look_at))

    def run(self, forceall):
        """Whether all succeeded."""

        def not_built(**_):
            raise NotBuilt

        session, stamps, succeeded = self.session, self.session.stamps(), True
        results = [result for result in self.plan.results if str(result.result.checked) in stamps]
        targets = [result for result in results if not isinstance(result, ComparisonJob)]
        for result in results:
            with suppress(NotBuilt):
                own = wildcards_of(result)
                session.built(own) if result in targets else session.compared(own, SimpleNamespace(get=not_built))
            self.scheduler.force(result.measurements if forceall and result in targets else ())
        self.capture([(target, run) for target in targets for run in target.runs])
        for result in results:
            own, log = wildcards_of(result), str(result.result.log("publish"))
            try:
                self.render(result) if result in targets else self.compare(result)
                session.published(own)
                if not (publishing.is_published(result) and publishing.is_checked(result)):
                    session._start() if not session.has_run_jobs else None
                    session.publish(own, log)
                    session.check(own, log)
            except JobFailed:
                succeeded = False
        if session.has_run_jobs or self.scheduler.forced:
            session._start() if not session.has_run_jobs else None
            try:
                session.write_index("results/raw/logs/index.log")
            except JobFailed:
                succeeded = False
        return succeeded


def run_in_process(folder, arguments, environment):
    """As `gpuledger run ARGUMENTS`. Returns the exit status, and what it prints."""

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
            patch.multiple(sessions, Snakemake=Scheduler, REQUEST=request, job_failure=JobFailed),
            patch.multiple(sessions, atexit=SimpleNamespace(register=at_exit.append)),
            patch.object(sessions.Session, "_stop_jobs_on", lambda *_: None),
            patch.multiple(driver, run_snakemake=run_snakemake, REQUEST=request),
        ):
            stack.enter_context(replacing)
        try:
            status = driver.run(list(arguments), Path.cwd())
        except SystemExit as stop:
            status = stop.code
        finally:
            for function in reversed(at_exit):
                function()
            request.session._lock.close() if request.session else None
    marks = tuple(Mark)
    return status, "".join(
        line[2:] if line.startswith(marks) else line for line in said.getvalue().split("\n") for line in [f"{line}\n"]
    )
