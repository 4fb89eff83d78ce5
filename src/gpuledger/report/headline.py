"""The first line of a report. The terminal says the same, so it is worded here and not in a template."""

from collections.abc import Callable, Iterator

from gpuledger.analyses.host.activity import in_words
from gpuledger.common.formatting import duration, percent, scope_label
from gpuledger.formats.analysis import SUPPOSED_SPEED_UPS, Analysis, Finding, figure, finding_title
from gpuledger.formats.code import source_name
from gpuledger.formats.communication import library_of
from gpuledger.report.repeats import disagreement
from gpuledger.report.selection import place, title_in_a_sentence

# Warnings that stand above the headline, because it cannot be trusted without them.
LOUD_WARNINGS = (
    *("synthetic", "unbalanced", "nsys_mismatch", "expectation_failed", "gpu_activity_missing", "events_lost"),
    *("sources_changed", "out_of_date", "gpu_not_traced", "no_cuda_events", "damaged_trace"),
    *("workers_stopped", "same_captures", "same_code", "processes_differ", "revision_unverified", "stopped_early"),
    *("ranks_missing", "rank_damaged", "ranks_apart", "ranks_identical", "dates_differ"),
    *("forks_used_gpu", "installed_copy", "data_not_lent"),
)
# Idle time that is mostly start-up is worth a word in the headline from this share of the window on.
NOTABLE_IDLE_SHARE = 0.2
OF_NO_FAULT = (*SUPPOSED_SPEED_UPS, "startup_cost")
OF_THE_MACHINE = ("drift", "shared_gpu")
OF_THE_HOST = ("host_bound", "dispatch_bound")
NOTABLE_MARGIN_SHARE = 1 / 3  # of the run, outside the window


def headline(analysis: Analysis, quote: Callable[[str], str] = str) -> str:
    """`quote` is applied to the names of scopes."""
    return f"{_of_one_run(analysis, quote)} {disagreement(analysis)}".rstrip()


def _of_one_run(analysis: Analysis, quote: Callable[[str], str]) -> str:
    if analysis["findings"]:
        opening = "CPU only." * (analysis["status"] == "cpu_only")
        parts = [
            opening,
            *_about_load(analysis),
            *_about_first_finding(analysis, quote),
            *_about_the_run(analysis, quote),
        ]
        return " ".join(filter(None, parts))
    if analysis["window"]:
        opening = _about_a_busy_gpu(analysis) or "No finding: nothing that gpuledger looks for reaches its threshold."
        return " ".join([*_about_load(analysis), opening, *_about_the_run(analysis, quote)])
    if analysis["status"] == "gpu_activity_missing":
        return "GPU work was launched, but none was recorded."
    if analysis["status"] == "gpu":
        return "Whole-capture totals only."
    if analysis["totals"]["kernel_count"] is None:
        return "GPU not traced: this capture says nothing about the GPU."
    return "CPU only: this capture launched no GPU work."


def _about_first_finding(analysis: Analysis, quote: Callable[[str], str]) -> Iterator[str]:
    (first, *others), window = analysis["findings"], analysis["window"]
    name, evidence, gain = first["code"], first["evidence"], duration(first["gain_ns"])
    subject = finding_title(first) + place(analysis, first, quote)
    if name == "kernel_bound":
        yield f"{subject}: {first.get('cause', '')}"
    else:
        is_gpu_bound = evidence.get("kernel_busy_ns", -1) >= _busy_share(analysis) * evidence.get("window_ns", 0)
        yield from ("GPU bound." * is_gpu_bound, f"{subject}: up to {gain} to gain.", first.get("cause", ""))
    if evidence.get("source_share", 0) >= 0.5:
        yield f"Source: {quote(source_name(first['source']))}."
    if name in OF_THE_HOST and any(warning["code"] == "host_time_inflated" for warning in analysis["warnings"]):
        yield "Recording stacks or shapes inflates the host's time."
    if others and name != "startup_cost" and _is_worth_naming(analysis, first, second := others[0]):
        where = place(analysis, second, quote)
        yield f"Next: {title_in_a_sentence(second)}{where}, with {duration(second['gain_ns'])} to gain."
        yield second.get("cause", "") * ("signature" in second)
    late, in_nccl = next((one for one in others if one["code"] == "straggler"), None), analysis.get("communication")
    if late and in_nccl and window and (waited := in_nccl["wait_ns"] or 0) >= NOTABLE_IDLE_SHARE * window["window_ns"]:
        yield f"{percent(waited, in_nccl['total_ns'])} of the time in {library_of(in_nccl)} is waiting for peers."
        yield late.get("cause", "")
    if name == "startup_cost" and others:
        best = others[0]
        yield f"In the steady state, the most to gain is {duration(best['gain_ns'])} ({title_in_a_sentence(best)})."
    elif name == "startup_cost":
        yield _about_a_busy_gpu(analysis, "After start-up the run is GPU bound")
    elif window and "host" not in first and (steady := analysis.get("steady")):
        one_off = window["idle_ns"] - (steady["window_ns"] - steady["busy_ns"])
        if one_off >= max(NOTABLE_IDLE_SHARE * window["window_ns"], 0.8 * window["idle_ns"]):
            cause = (startup := analysis.get("startup")) and startup["idle_cause"]
            where = f", mostly in {in_words(cause)}" if cause and cause["kind"] != "own_code" else ""
            yield f"The idle time is start-up, paid once{where}."


def _is_worth_naming(analysis: Analysis, first: Finding, second: Finding) -> bool:
    """A fault that is nearly as large may well be the easier fix. One of the machine's puts every time in doubt."""
    if second["code"] in OF_NO_FAULT or second["code"] == first["code"]:
        return False
    least = analysis["settings"]["thresholds"]["min_share"] * first["evidence"].get("window_ns", 0)
    # A speed-up that is only supposed says nothing of what a fix would gain, so a smaller fault is news beside it.
    least = least / 2 if first["code"] in SUPPOSED_SPEED_UPS else max(least, first["gain_ns"] / 2)
    return second["code"] in OF_THE_MACHINE or second["gain_ns"] >= least


def _about_load(analysis: Analysis) -> Iterator[str]:
    if path := analysis.get("critical_path"):
        unloaded = sum(kind["time_ns"] for kind in path["kinds"] if kind["kind"] == "no_load")
        if unloaded >= NOTABLE_IDLE_SHARE * path["total_ns"]:
            share = f"{duration(unloaded)} ({percent(unloaded, path['total_ns'])})"
            yield f"The program waits {share} for its next request or tick, which no fix can save. Under load:"


def _about_the_run(analysis: Analysis, quote: Callable[[str], str]) -> Iterator[str]:
    too_short = [warning["message"] for warning in analysis["warnings"] if warning["code"] == "too_short"]
    yield from too_short[:1] or _about_margins(analysis, quote)


def _about_margins(analysis: Analysis, quote: Callable[[str], str]) -> Iterator[str]:
    """Findings are about the GPU's window, which can be a small part of the run."""
    margins, startup = analysis.get("margins"), analysis.get("startup")
    if not margins:
        return
    for words, margin, one_off in (
        ("before the GPU's first operation", margins["before_first_operation"], figure(startup, "one_off_ns")),
        ("after the GPU's last operation", margins["after_last_operation"], 0),
    ):
        if margin and margin["host_ns"] - one_off >= NOTABLE_MARGIN_SHARE * margins["elapsed_ns"] > 0:
            where = f", in {quote(scope_label(margin['path'], 90))}" if margin["path"] else ""
            yield f"But {percent(margin['host_ns'], margins['elapsed_ns'])} of the time passes {words}{where}."


def _busy_share(analysis: Analysis) -> float:
    return float(analysis["settings"]["thresholds"].get("busy_share", 1))


def _about_a_busy_gpu(analysis: Analysis, opening: str = "GPU bound") -> str:
    """For a GPU that is well fed, where no rule says by what."""
    steady, totals, kernels = analysis.get("steady"), analysis["totals"], analysis["kernels"]
    if not steady or not steady["busy_ns"] >= _busy_share(analysis) * steady["window_ns"] > 0:
        return ""
    kernel_ns, busy_ns = figure(totals, "cumulative_kernel_ns"), figure(totals, "gpu_busy_ns")
    if 2 * figure(totals, "cumulative_graph_ns") > busy_ns:
        return f"{opening}, by CUDA graphs whose kernels were not traced."
    if 2 * kernel_ns <= busy_ns or 2 * kernels[0]["cumulative_ns"] >= kernel_ns:
        return ""
    share = percent(kernels[0]["cumulative_ns"], kernel_ns)
    return f"{opening}, but no kernel dominates: the heaviest of {len(kernels):,} takes {share} of kernel time."
