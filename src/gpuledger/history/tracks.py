"""Lines one machine's records up by commit, and cuts the line wherever something but the commit changed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from gpuledger.common.formatting import code
from gpuledger.comparison.scope_stats import are_one_loop
from gpuledger.formats.history import LoopShape, Record, Sampled
from gpuledger.history.series import Key


@dataclass(eq=False)
class Point:
    """All runs of one commit under the same conditions."""

    commit: str
    conditions: dict[str, str]
    loop: LoopShape | None
    pipelines: set[str] = field(default_factory=set)
    run_ids: list[str] = field(default_factory=list)
    series: dict[Key, Sampled] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        """A record with more runs repeats those that were cached."""
        fresh = [at for at, run in enumerate(record["run_ids"]) if run not in self.run_ids]
        for one in record["series"] if fresh else ():
            pooled = self.series.setdefault(Key.of(one), {**one, "runs": []})
            pooled["runs"] += [one["runs"][at] for at in fresh]
        self.run_ids += [record["run_ids"][at] for at in fresh]
        self.pipelines.update(record["pipelines"])

    @property
    def loop_ns(self) -> float | None:
        return next((median(one["runs"]) for key, one in self.series.items() if key.is_loop), None)


class Break(NamedTuple):
    before: Point
    after: Point
    what: str


@dataclass
class Track:
    machine: str
    points: list[Point]  # in the order of their commits
    failures: dict[str, str]  # by commit

    @property
    def stretches(self) -> list[list[Point]]:
        """The points that can be compared with each other. They need not be neighbours."""
        found = list[list[Point]]()
        for point in self.points:
            if alike := next((own for own in found if not difference(own[-1], point)), None):
                alike.append(point)
            else:
                found.append([point])
        return found

    @property
    def breaks(self) -> list[Break]:
        return [Break(*pair, what) for pair in pairwise(self.points) if (what := difference(*pair))]


def difference(before: Point, after: Point) -> str:
    """What keeps two points from being compared; empty if nothing does."""
    old, new = before.conditions, after.conditions
    # A commit that first uses the GPU has not changed the machine.
    changed = [name for name in old if name in new and old[name] != new[name]]
    said = [f"{name} {code(old[name])} became {code(new[name])}" for name in changed]
    return "; ".join(said + ["another loop was found"] * (not have_one_loop(before, after)))


def have_one_loop(before: Point, after: Point) -> bool:
    return are_one_loop([before.loop, after.loop]) if before.loop and after.loop else before.loop == after.loop


def tracks_of(records: Iterable[Record], commits: Sequence[str]) -> Iterator[Track]:
    place, by_machine = {commit: at for at, commit in enumerate(commits)}, dict[str, list[Record]]()
    for record in sorted(records, key=lambda record: (place[record["commit"]], record["recorded_at"])):
        by_machine.setdefault(record["machine"], []).append(record)
    for machine, own in sorted(by_machine.items()):
        points: dict[tuple[object, ...], Point] = {}
        for record in (record for record in own if not record["failure"]):
            blank = Point(record["commit"], record["conditions"], record["loop"])
            points.setdefault((record["commit"], *sorted(record["conditions"].items())), blank).add(record)
        measured = {point.commit for point in points.values()}
        failures = {one["commit"]: one["failure"] for one in own if one["failure"] and one["commit"] not in measured}
        yield Track(machine, list(points.values()), failures)
