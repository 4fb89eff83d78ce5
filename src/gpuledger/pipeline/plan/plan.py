"""All that one start of the pipeline may make, and the file in which it hands that to its jobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from gpuledger.common.errors import InputError, did_you_mean
from gpuledger.common.files import make_ignored_folder, read_private_json, write_private_json
from gpuledger.config.model import MOST_REPEATS, Comparison
from gpuledger.pipeline.plan.comparisons import ComparisonJob, Result
from gpuledger.pipeline.plan.paths import PLANS, STACKS, TOP, Run, result_name
from gpuledger.pipeline.plan.project import Project
from gpuledger.pipeline.plan.targets import Target

PLAN_VERSION = 1


@dataclass
class Plan:
    project: Project
    everything: list[Result]  # targets first, and with those that have a `problem`
    selection: list[str] = field(default_factory=list)  # WORKLOAD[/DEVICE], as given to `gpuledger run`
    scheduled: bool = False  # whether captures go to a scheduler

    @cached_property
    def results(self) -> list[Result]:
        return [result for result in self.everything if not result.problem]

    @cached_property
    def unusable(self) -> list[Result]:
        return [result for result in self.everything if result.problem]

    @cached_property
    def targets(self) -> dict[str, Target]:
        return {result.name: result for result in self.results if isinstance(result, Target)}

    @cached_property
    def comparisons(self) -> dict[str, ComparisonJob]:
        return {result.name: result for result in self.results if isinstance(result, ComparisonJob)}

    @cached_property
    def _by_subject(self) -> dict[str, Result]:
        return {result.subject: result for result in self.everything}

    def result(self, subject: str) -> Result:
        if subject not in self._by_subject:
            raise InputError(f"The config has no '{subject}'.{did_you_mean(subject, self._by_subject)}")
        if problem := self._by_subject[subject].problem:
            raise InputError(problem)
        return self._by_subject[subject]

    def select(self, words: Sequence[str]) -> list[Result]:
        """The targets that WORKLOAD[/DEVICE] name, and the comparisons among them. With no words, everything."""
        targets = [result for result in self.everything if isinstance(result, Target)]
        jobs = [result for result in self.everything if isinstance(result, ComparisonJob)]
        names = {t.name: {t.name, t.workload.name, result_name(t.workload.name, t.device.name)} for t in targets}
        for job in jobs:
            if job.comparison.against:  # a variant brings its revision along
                names[job.before.name].add(job.after.name)
        known = sorted(set().union(*names.values()))
        for word in words:
            if word not in known:
                for job in jobs:
                    if word.removeprefix("comparisons/") in (job.name, job.comparison.name):
                        sides = " ".join(side.name for side in job.sides.values() if not side.commit)
                        raise InputError(f"'{word}' is a comparison. To make it, name its sides: gpuledger run {sides}")
                raise InputError(f"The config has no workload or target '{word}'.{did_you_mean(word, known)}")
        chosen = [target for target in targets if not words or names[target.name].intersection(words)]
        return [*chosen, *(job for job in jobs if job.before in chosen and job.after in chosen)]

    @cached_property
    def selected(self) -> list[Result]:
        return self.select(self.selection)

    @property
    def problems(self) -> str:
        """Why some of the selected results cannot be made; empty if all can."""
        return "\n".join(dict.fromkeys(result.problem for result in self.selected if result.problem))

    def capture_order(self, run: Run) -> int:
        """Run 1 of everything, then run 2, and so on: drift in the machine then touches both sides of a comparison."""
        sides = [side.name for job in self.comparisons.values() for side in job.sides.values()]
        names = list(dict.fromkeys([*sides, *self.targets]))
        round_number = MOST_REPEATS if run.repeat == STACKS else int(run.repeat) - 1
        return (MOST_REPEATS + 1 - round_number) * len(names) - names.index(run.target_name)

    @property
    def file(self) -> Path:
        return PLANS / f"{self.project.pipeline_id}.json"


def write_plan(plan: Plan) -> None:
    """Only its owner can read it. A config can hold secrets, which is also why it is no part of a job's command."""
    names = [part.name for part in fields(Target) if part.name != "project"]
    targets = [{name: getattr(t, name) for name in names} for t in plan.everything if isinstance(t, Target)]
    jobs = [(j.comparison, j.before.name, j.after.name, j.tip) for j in plan.everything if isinstance(j, ComparisonJob)]
    stored = {"plan_version": PLAN_VERSION, "selection": plan.selection, "scheduled": plan.scheduled}
    make_ignored_folder(TOP.raw)
    write_private_json(plan.file, stored | {"project": plan.project, "targets": targets, "comparisons": jobs}, 0o600)


def read_plan(file: Path, **changes: Any) -> Plan:
    """`changes` replace fields of its project."""
    stored = read_private_json(file) if file.is_file() else {}
    if stored.get("plan_version") != PLAN_VERSION:
        raise InputError(
            f"{file}: is not there, or another version of gpuledger wrote it. A dry run writes no plan. Start the job "
            "in the project's folder, or run the pipeline again."
        )
    project = replace(TypeAdapter(Project).validate_python(stored["project"]), **changes)
    read_target = TypeAdapter(Target).validate_python
    targets = {t.name: t for t in (read_target(values | {"project": project}) for values in stored["targets"])}
    jobs = [
        ComparisonJob(Comparison.model_validate(comparison), targets[before], targets[after], tip)
        for comparison, before, after, tip in stored["comparisons"]
    ]
    return Plan(project, [*targets.values(), *jobs], stored["selection"], stored["scheduled"])
