"""One invocation of Snakemake: its plan and locks, and the publishing before and after its jobs."""

import atexit
import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

from gpuledger.capture.inputs.files import name_of
from gpuledger.common.errors import InputError
from gpuledger.common.files import absolute, make_ignored_folder
from gpuledger.common.locations import RESULTS, SNAKEMAKE_FOLDER
from gpuledger.common.messages import is_marking, say
from gpuledger.config.model import Config
from gpuledger.formats.filenames import INDEX
from gpuledger.pipeline.cache.outdated import why_not_run
from gpuledger.pipeline.cache.outputs import note_derived
from gpuledger.pipeline.cache.telling import age_of_reused
from gpuledger.pipeline.engine.jobs import PARENT_VARIABLE, THREAD_VARIABLES, Parent
from gpuledger.pipeline.engine.locks import Locks
from gpuledger.pipeline.engine.snakemake_internals import Snakemake
from gpuledger.pipeline.plan.comparisons import Result
from gpuledger.pipeline.plan.plan import Plan, read_plan, write_plan
from gpuledger.pipeline.plan.revisions import Revisions
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.planning import load_plan, plan_revisions
from gpuledger.pipeline.publish.everything import publish_all

# On a cluster node Snakemake reads the Snakefile again. This names the plan, so that the node does not make its own.
PLAN_VARIABLE = "GPULEDGER_PLAN"


@dataclass
class Request:
    """What `gpuledger run` tells the Snakefile, and hears back. They share a process, but neither calls the other."""

    selection: list[str] = field(default_factory=list)  # WORKLOAD[/DEVICE]; empty for all
    against: str | None = None
    revisions: Revisions | None = None  # in place of the config's own targets
    session: "Session | None" = None


REQUEST = Request()


class Session:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.snakemake, self.folder = Snakemake(workflow), Path.cwd()
        self.asked_for: dict[str, Result] = {}
        self.will_run_jobs = self.has_run_jobs = False
        self._locks: Locks | None = None
        self._said: set[str] = set()
        if self.snakemake.is_main_process:
            with suppress(OSError):  # its logs can quote the config, and `gpuledger init` has not run in a clone
                make_ignored_folder(SNAKEMAKE_FOLDER)
            try:
                self._plan = self._make_plan(config)
            except InputError as error:
                say(f"error: {error}")
                sys.exit(2)
            os.environ[PLAN_VARIABLE] = str(self._plan.file)
        self.plan_file, REQUEST.session = Path(os.environ[PLAN_VARIABLE]), self

    def _make_plan(self, config: Mapping[str, Any]) -> Plan:
        snakemake, chosen = self.snakemake, {word.partition("/")[0] for word in REQUEST.selection}
        files, overrides, parents = snakemake.config_files, snakemake.config_overrides, snakemake.parents_config_files
        if REQUEST.revisions:
            plan = plan_revisions(REQUEST.revisions)
        else:
            plan = load_plan(files, config, overrides, REQUEST.against, chosen, parents)
        plan.selection = REQUEST.selection
        if all(result.problem for result in plan.selected):
            raise InputError(plan.problems)
        return plan

    @cached_property
    def _plan(self) -> Plan:
        """Only for a node, or a process that Snakemake starts for a `run:` rule. The main process sets it."""
        return read_plan(self.plan_file)

    @property
    def config(self) -> Config:
        """There is no plan for a user's `run:` rule to read if none of our rules was needed."""
        return self._plan.project.config if self.snakemake.is_main_process or self.plan_file.exists() else Config()

    @cached_property
    def plan(self) -> Plan:
        """Begins the session. Only once it calls an input function does Snakemake know whether it will run jobs."""
        plan, self.will_run_jobs = self._plan, self.snakemake.will_run_jobs
        plan.scheduled = self.snakemake.is_scheduled
        reading, writing = os.pipe()
        self._lifeline = os.fdopen(writing, "wb")
        threads = {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}
        parent = Parent(f"/proc/{os.getpid()}/fd/{reading}", threads, is_marking(), plan.scheduled)
        os.environ[PARENT_VARIABLE] = json.dumps(parent)
        if self.will_run_jobs:
            self._locks = Locks()
            # Not `onsuccess` and `onerror`: those are ignored in a module, and when there is nothing to do.
            atexit.register(self.close)
            write_plan(plan)
            self._publish()  # now too, so that what is outdated is labelled even if this pipeline is killed
        return plan

    def ask_for(self, result: Result) -> None:
        """Locks the result, and notes it for the summary."""
        if result.subject not in self.asked_for and self._locks and not self._locks.hold(result.subject):
            say(f"error: another pipeline in this folder is working on {result.subject}. Wait for it, or stop it.")
            self._locks = None
            sys.exit(1)
        self.asked_for[result.subject] = result

    def say_once(self, message: str) -> None:
        if message not in self._said and self.snakemake.is_main_process:
            self._said.add(message)
            say(message)

    def start(self) -> None:
        """Called by `onstart`, just before the first job."""
        self.has_run_jobs = True
        for number in (signal.SIGINT, signal.SIGTERM):
            self._stop_jobs_on(number)
        for result in self.asked_for.values() if not is_marking() else ():
            if isinstance(result, Target) and not result.problem and (reason := why_not_run(self.plan, result)):
                say(f"Not run: {result.name}: {reason}.")

    def _stop_jobs_on(self, number: int) -> None:
        """By itself Snakemake waits for its local jobs, which can mean the rest of a long capture."""
        theirs = signal.getsignal(number)

        def handle(received: int, frame: FrameType | None) -> None:
            self._lifeline.close()
            if callable(theirs):
                theirs(received, frame)

        if callable(theirs):
            with suppress(ValueError):  # not the main thread
                signal.signal(number, handle)

    def close(self) -> None:
        """Publishes what failed its checks, withdraws what failed to build, and writes the index. It runs once."""
        locks, self._locks = self._locks, None
        with suppress(OSError), chdir(self.folder):
            if locks:
                self._lifeline.close()
                self._publish()
                self._note_users_outputs()
                locks.release()
                # `gpuledger run` says this in its summary.
                for name, result in self.asked_for.items() if not is_marking() else ():
                    if not result.problem and (age := age_of_reused(result)):
                        say(f"{name}: {age}")

    def _note_users_outputs(self) -> None:
        """What a user's rules made of our results is no change to the project, or every run would capture again."""
        project, stamps = self._plan.project, {str(result.result.checked) for result in self.asked_for.values()}
        ours = [*project.left_out, str(RESULTS / INDEX)]
        made = (file for file in self.snakemake.files_made_from(stamps) if not any(map(file.is_relative_to, ours)))
        note_derived([name_of(absolute(file), project.lookups.root) for file in made])

    def _publish(self) -> None:
        try:
            if not REQUEST.revisions:  # whose plan lacks the config's results, and whose own stay under raw/
                publish_all(self._plan)
        except (InputError, OSError) as error:
            say(f"error: {RESULTS} could not be brought up to date: {error}")
        self._plan.project.digests.save()  # or each job would read every large file again
