"""Warns of what, beside the change itself, differed between the two sides."""

from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import orjson

from gpuledger.common.formatting import listed, percent
from gpuledger.comparison.scope_stats import AnalysedRun, Sides
from gpuledger.config.analysis import Scopes
from gpuledger.formats.analysis import GpuConditions, Provenance, ResultWarning

CLOCK_RATIO, DEGREES, THROTTLED_SHARE = 1.02, 10, 0.2
_SET_UP: dict[str, tuple[str, Callable[[Provenance], Any]]] = {
    "different_gpu": ("GPU", lambda provenance: ", ".join(gpu["name"] for gpu in provenance["gpus"])),
    "different_driver": ("driver", lambda provenance: provenance["driver"]),
    "different_nsys": ("nsys version", lambda provenance: provenance["nsys_version"] or provenance["exported_by"]),
    "different_profiler": ("profiler", lambda provenance: provenance.get("profiler", "nsys")),
    "different_flags": ("nsys flags", lambda provenance: " ".join(provenance["nsys_flags"] or ())),
}


def about_conditions(sides: Sides) -> Iterator[ResultWarning]:
    for warning, (subject, read) in _SET_UP.items():
        old, new = (sorted({read(run.analysis["provenance"]) or "unknown" for run in side}) for side in sides)
        if len({*old, *new}) > 1:
            yield _difference(warning, subject, listed(old), listed(new))
    yield from _about_extras(sides)
    defaults = Scopes().model_dump()  # for the keys that an older analysis lacks
    if len({orjson.dumps(defaults | run.analysis["settings"]["scopes"] | {"expect": []}) for run in sides.runs}) > 1:
        yield ResultWarning(
            code="different_settings", message="The runs were analysed with different `scopes` settings."
        )
    yield from _about_samples(sides)
    old_starts, new_starts = ({run.analysis["provenance"].get("pipeline_id") for run in side} for side in sides)
    if old_starts != new_starts and all(run.analysis["provenance"]["command"] for run in sides.runs):
        old_time, new_time = (min(run.analysis["provenance"]["captured_at"] or "" for run in side) for side in sides)
        message = (
            f"The sides were not captured together ({old_time} and {new_time}), so a drift of the machine would read "
            "as a change. `gpuledger run --forceall` captures both sides of a comparison again, in alternation."
        )
        yield ResultWarning(code="not_captured_together", message=message)


def _about_extras(sides: Sides) -> Iterator[ResultWarning]:
    """For traces whose flags are not known to differ, as imported ones. What they hold shows how they were traced."""
    provenances = [run.analysis["provenance"] for run in sides.runs]
    is_told = any(len(set(map(_SET_UP[key][1], provenances))) > 1 for key in ("different_flags", "different_profiler"))
    if is_told or any(own["nsys_flags"] or "also_traced" not in own for own in provenances):
        return
    if len({tuple(own["also_traced"]) for own in provenances}) > 1:
        old, new = (
            ", ".join(sorted({name for run in side for name in run.analysis["provenance"]["also_traced"]})) or "nothing"
            for side in sides
        )
        yield _difference("different_flags", "what else the profiler recorded", old, new)


def _difference(warning: str, subject: str, before: str, after: str) -> ResultWarning:
    message = f"The runs differ in {subject}: {before} before, {after} after. That alone can change times."
    return ResultWarning(code=warning, message=message)


def _about_samples(sides: Sides) -> Iterator[ResultWarning]:
    def typical(read: Callable[[GpuConditions], float | None], worst: Callable[[list[float]], float]) -> list[float]:
        """For each side, the median over its runs of the worst GPU. Empty if a side has no such sample."""
        found = [[worst(own) for run in side if (own := _values(run, read))] for side in sides]
        return list(map(median, found)) if all(found) else []

    for subject, clocks in (
        ("SM clock", typical(lambda gpu: gpu["sm_clock_mhz"], min)),
        ("memory clock", typical(lambda gpu: gpu["memory_clock_mhz"], min)),
    ):
        if clocks and max(clocks) > CLOCK_RATIO * min(clocks):
            yield _difference("different_clocks", subject, *(f"{clock:,.0f} MHz" for clock in clocks))
    shares = typical(lambda gpu: None if gpu["throttled"] is None else max(gpu["throttled"].values(), default=0), max)
    if shares and max(shares) - min(shares) >= THROTTLED_SHARE:
        gpus = (gpu for run in sides.runs for gpu in run.analysis["provenance"].get("conditions", []))
        reasons = ", ".join(sorted({reason for gpu in gpus for reason in gpu["throttled"] or ()}))
        yield _difference("different_throttling", f"how long the GPU was throttled ({reasons})", *map(percent, shares))
    degrees = typical(lambda gpu: gpu["max_temperature_c"], max)
    if degrees and max(degrees) - min(degrees) >= DEGREES:
        yield _difference("different_temperature", "the GPU's temperature", *(f"{own:.0f} °C" for own in degrees))
    others = typical(lambda gpu: gpu["other_processes"], max)
    if others and others[0] != others[1]:
        yield _difference("different_sharing", "other processes on the GPU", *(f"{count:g}" for count in others))


def _values(run: AnalysedRun, read: Callable[[GpuConditions], float | None]) -> list[float]:
    gpus = run.analysis["provenance"].get("conditions", [])
    return [value for gpu in gpus if (value := read(gpu)) is not None]
