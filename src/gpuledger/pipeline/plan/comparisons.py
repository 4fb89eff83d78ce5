"""A comparison of two targets, and the further looks that its verdict can call for."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from gpuledger.common.digests import data_digest
from gpuledger.common.files import read_json
from gpuledger.comparison.timing import FEWEST_RUNS
from gpuledger.config.model import Comparison
from gpuledger.formats.filenames import COMPARISON, COMPARISON_REPORT
from gpuledger.pipeline.plan.keys import key_of
from gpuledger.pipeline.plan.paths import COMPARISONS, ResultFolder, Run, result_name
from gpuledger.pipeline.plan.products import Product
from gpuledger.pipeline.plan.project import Project
from gpuledger.pipeline.plan.targets import Target
from gpuledger.pipeline.plan.variants import Variant


@dataclass(frozen=True, eq=False)
class ComparisonJob:
    """A comparison on one device, of one variant.

    It may take several looks: one at the runs that the config asks for, and more for as long as runs are added.
    """

    comparison: Comparison
    before: Target
    after: Target
    tip: str = ""  # of the branch that `against` names
    least_runs: int = 0  # the runs that this look wants on each side
    is_timed: bool = False  # whether its runs are timed without the profiler too

    json_name, report_name = COMPARISON, COMPARISON_REPORT

    @cached_property
    def name(self) -> str:
        variant = Variant(self.before.variant.values | self.after.variant.values)
        return result_name(self.comparison.name, self.before.device.name, variant.name)

    @property
    def subject(self) -> str:
        return f"comparison {self.name}"

    @property
    def result(self) -> ResultFolder:
        return ResultFolder(COMPARISONS / self.name)

    @property
    def project(self) -> Project:
        return self.before.project

    @property
    def problem(self) -> str | None:
        return self.before.problem or self.after.problem

    @property
    def sides(self) -> dict[str, Target]:
        return {"before": self.before, "after": self.after}

    @cached_property
    def config_digest(self) -> str:
        return data_digest(self.comparison.model_dump(exclude_defaults=True))

    @property
    def look(self) -> str:
        """The wildcard `look`: its least runs, and `t` if they are timed."""
        return f"{self.least_runs}{'t' * self.is_timed}"

    def at(self, look: str) -> "ComparisonJob":
        return replace(self, least_runs=int(look.rstrip("t")), is_timed=look.endswith("t"))

    def runs_of(self, side: Target) -> list[Run]:
        return [side.run(str(number + 1)) for number in range(max(side.workload.repeats, self.least_runs))]

    def added_runs(self, side: Target) -> list[Run]:
        return self.runs_of(side)[side.workload.repeats :]

    def timings(self, side: Target) -> list[Product]:
        return [side.unprofiled(run) for run in self.runs_of(side) if self.is_timed]

    @property
    def product(self) -> Product:
        """What this look builds."""
        sides = self.before.keys.render, self.after.keys.render
        key = key_of(self.config_digest, *sides, self.tip, self.project.code.compare)
        measurements = [
            file
            for side in self.sides.values()
            for file in (
                *side.measurements,
                *map(side.manifest, self.added_runs(side)),
                *(timing.receipt for timing in self.timings(side)),
            )
        ]
        return Product(self.result.compared(self.look, key), COMPARISON, key, tuple(measurements), self.before.digests)

    @property
    def next_look(self) -> "ComparisonJob | None":
        """The look that this one calls for once it is built: more runs, or timings without the profiler."""
        if not (self.before.is_captured and self.product.is_intact()):
            return None
        file, workloads = self.product.folder / COMPARISON, [side.workload for side in self.sides.values()]
        is_undecided, is_flattered = _doubts_in(file, self.before.digests.of(file))
        runs = min(len(self.runs_of(side)) for side in self.sides.values())
        if is_undecided and runs < self.comparison.max_repeats:
            return replace(self, least_runs=min(max(2 * runs, FEWEST_RUNS), self.comparison.max_repeats))
        can_time = not (self.is_timed or all(w.unprofiled for w in workloads) or any(w.duration for w in workloads))
        return replace(self, is_timed=True) if is_flattered and can_time else None

    @property
    def reports(self) -> Product:
        """The product of the last look that has been built."""
        following = self.next_look
        return following.reports if following and following.product.is_intact() else self.product


@cache
def _doubts_in(comparison: Path, _digest: str | None) -> tuple[bool, bool]:
    """Whether more runs could change its gates, and whether fewer traced calls could explain its verdict."""
    content = read_json(comparison)
    failed = [gate for gate in content["gates"] if not gate["passed"]]
    wants_runs = bool(failed) or any("wants_runs" in gate for gate in content["gates"])
    return wants_runs and all("undecided" in gate for gate in failed), "overhead" in content


Result = Target | ComparisonJob
