"""Warns of what in the runs themselves makes a comparison unsafe."""

from collections.abc import Iterator

from gpuledger.common.formatting import code, counted, duration
from gpuledger.comparison.loop_times import CHANGED, Times
from gpuledger.comparison.scope_stats import EXACT, AnalysedRun, Sides
from gpuledger.comparison.wording import about_lengths, does_the_same_work
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.comparison import Overhead

STOPPED_EARLY = 0.8  # of the longest run of its side
# What makes one run's figures unsafe makes the comparison unsafe.
_PASSED_ON = {
    *("unbalanced", "nsys_mismatch", "gpu_activity_missing", "events_lost", "launches_without_operations"),
    *("approximate_bytes", "approximate_times", "csv_incomplete", "opaque_graphs", "gpu_shared", "all_warmup"),
    *("sources_changed", "out_of_date", "expectation_failed", "gpu_not_traced", "no_cuda_events", "damaged_trace"),
    *("forks_not_traced", "workers_stopped", "times_outside_capture", "interleaved_ranges", "work_not_recorded"),
    *("iterations_inferred", "excerpt", "revision_unverified", "items_without_iterations"),
    *("ranks_missing", "rank_damaged", "ranks_apart", "ranks_not_traced", "waiting_unknown", "waiting_partial"),
    *("ranks_identical", "dates_differ", "forks_used_gpu", "forks_traced", "installed_copy", "data_not_lent"),
    *("host_time_inflated", "sizes_missing", "began_mid_run", "shapes_differ"),
}


def passed_on(sides: Sides) -> Iterator[ResultWarning]:
    for name, side in zip(("Before", "After"), sides, strict=True):
        found = {w["code"]: w["message"] for run in side for w in run.analysis["warnings"] if w["code"] in _PASSED_ON}
        yield from (ResultWarning(code=warning, message=f"{name}: {message}") for warning, message in found.items())


def about_runs(sides: Sides, given: int) -> Iterator[ResultWarning]:
    if repeated := given - len(sides.runs):
        message = f"Left out {counted(repeated, 'repeat')} of a capture already given."
        yield ResultWarning(code="duplicate_runs", message=message)
    if shared := sides.shared_captures:
        message = f"{counted(shared, 'capture is', 'captures are')} on both sides, which hides any change."
        yield ResultWarning(code="same_captures", message=message)
    elif _ran_the_same_code(sides):
        message = (
            "Both sides ran the same command on the same code, as far as gpuledger saw. If the change should "
            "have run, check that the workload does not use an installed copy, and that `build` makes what it runs."
        )
        yield ResultWarning(code="same_code", message=message)
    if (fewest := min(map(len, sides))) == 1:
        message = "A side has one run, which says nothing about noise. Capture at least 3 runs a side for a verdict."
        yield ResultWarning(code="single_run", message=message)
    elif fewest == 2:
        message = "A side has only two runs, too few to tell a change from noise. Capture at least 3 runs a side."
        yield ResultWarning(code="few_runs", message=message)
    for name, side in zip(("before", "after"), sides, strict=True):
        lengths = sorted(run.turns for run in side)
        if sides.all_loop and not sides.has_window and lengths[0] < STOPPED_EARLY * lengths[-1]:
            message = (
                f"One run {name} the change stopped after {lengths[0]:,} of {lengths[-1]:,} iterations. "
                "Check that it did not fail."
            )
            yield ResultWarning(code="stopped_early", message=message)
        if len({tuple(run.stats((), "total")[figure] for figure in EXACT) for run in side}) > 1:
            message = f"Counts or bytes vary on the side {name}. Medians are shown; gates also judge the highest."
            yield ResultWarning(code="counts_vary", message=message)
    if not sides.all_loop and any(run.analysis["iterations"] for run in sides.runs):
        message = "Only some runs have measured iterations, so whole runs are compared."
        yield ResultWarning(code="iterations_missing", message=message)
    if len({"throughput" in run.analysis for run in sides.runs}) > 1 and sides.all_loop:
        message = "Only one side declares its `items`, so iterations are compared as if they did the same work."
        yield ResultWarning(code="items_missing", message=message)
    if sides.changes_over_time:
        message = (
            "The runs differ in length, and their iterations change over time. So the times of scopes and kernels, "
            "which are means over each run, differ by that alone. Give both sides the same length."
        )
        yield ResultWarning(code="iterations_drift", message=message)
    yield from _about_processes(sides)


def _ran_the_same_code(sides: Sides) -> bool:
    """For a revision against the working tree. Whether that is a mistake only the user knows."""
    old, new = (side[0].analysis["provenance"] for side in sides)
    is_against = "revision" in old and "revision" not in new and old.get("parameters") == new.get("parameters")
    return is_against and old["command"] == new["command"] and old["source_digests"] == new["source_digests"]


def _about_processes(sides: Sides) -> Iterator[ResultWarning]:
    def stayers(run: AnalysedRun) -> int:
        return sum(2 * len(own) > run.length for own in run.processes)

    for count, what in (
        (lambda run: len(run.analysis["processes"]), "have GPU work or iterations"),
        (stayers if sides.all_loop else lambda _: 0, "run most of the loop"),
    ):
        old, new = (sorted(set(map(count, side))) for side in sides)
        if len({*old, *new}) > 1:
            message = (
                f"The runs differ in how many processes {what}: {' or '.join(map(str, old))} before, "
                f"{' or '.join(map(str, new))} after. If one was lost, the figures are too low."
            )
            yield ResultWarning(code="processes_differ", message=message)
            return


def about_times(times: Times, sides: Sides, margin: float) -> Iterator[ResultWarning]:
    timing, is_same_work = times.timing, does_the_same_work(sides, margin)
    whole, of_loop = timing["whole"], {times.verdict, timing.get("period", timing[times.main])["verdict"]}
    is_opposite = whole["verdict"] != times.verdict and of_loop.intersection(CHANGED) - {whole["verdict"]}
    if whole["verdict"] in CHANGED and is_opposite and is_same_work:
        message = (
            f"The whole run is {whole['verdict']}, unlike the loop: {duration(whole['before_ns'])} became "
            f"{duration(whole['after_ns'])}{about_lengths(sides)}. To guard the whole run, use the gate `whole_time`."
        )
        yield ResultWarning(code="whole_run_differs", message=message)
    for name, subject in (
        ("period", "For the mean period, which includes the wait between iterations"),
        ("unprofiled", "Without the profiler"),
    ):
        is_comparable = name in timing and (name == "period" or is_same_work)
        if is_comparable and timing[name]["verdict"] not in ("inconclusive", times.verdict):
            message = f"{subject}, the verdict is {code(timing[name]['verdict'])}, not {code(times.verdict)}."
            yield ResultWarning(code=f"{name}_disagrees", message=message)


def about_overhead(overhead: Overhead | None) -> Iterator[ResultWarning]:
    if overhead and overhead["outcome"] != "confirmed":
        message = (
            f"The profiler recorded {overhead['before_calls']:,} calls and ranges before and "
            f"{overhead['after_calls']:,} after. Its overhead on each could explain the verdict, "
            "so go by the times without the profiler."
        )
        yield ResultWarning(code="fewer_traced_calls", message=message)
