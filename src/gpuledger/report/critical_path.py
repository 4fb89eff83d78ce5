"""The words for the critical path and the plan. The terminal says the same, so they are not in a template."""

from collections.abc import Callable

from gpuledger.common.formatting import duration, percent, scope_label
from gpuledger.formats.analysis import SUPPOSED_SPEED_UPS, Analysis
from gpuledger.formats.critical_path import CriticalPath, Step

KIND_WORDS = {
    "host": "the host's own work",
    "call": "CUDA calls",
    "kernel": "kernels",
    "transfer": "transfers",
    "communication": "communication",
    "latency": "latency",
    "no_load": "requests to come in",
    "unexplained": "something that the trace does not show",
}
LEAST_SHARE_SAID = 0.05


def what_bounds(path: CriticalPath, opening: str = "The run waits for", quote: Callable[[str], str] = str) -> str:
    total, first = path["total_ns"], path["kinds"][0]["kind"]
    if not total:
        return ""
    kinds = [
        f"{KIND_WORDS[own['kind']]} ({percent(own['time_ns'], total)})"
        for own in path["kinds"]
        if own["time_ns"] >= LEAST_SHARE_SAID * total
    ]
    sentence = f"{opening} {' and '.join(filter(None, [', '.join(kinds[:-1]), kinds[-1]]))}."
    scope = max(path["scopes"], key=lambda own: own["by_kind"].get(first, 0))
    if first == "kernel" and path["kernels"]:
        noun, name, time = "kernel", path["kernels"][0]["label"], path["kernels"][0]["time_ns"]
    elif scope["path"]:
        noun, name, time = "scope", scope_label(scope["path"], 90), scope["by_kind"][first]
    else:
        return sentence
    of_which = " of the first" * (len(kinds) > 1)
    return f"{sentence} The largest part{of_which} is in the {noun} {quote(name)} ({percent(time, total)})."


def plan_in_words(analysis: Analysis) -> str:
    """`Fix the loader: 20.3 s becomes 5.1 s. Then fix the layout, leaving 4.6 s.`"""
    if not (plan := analysis.get("plan")):
        return ""
    first, before = plan[0], plan[0]["gain_ns"] + plan[0]["remaining_ns"]
    later = (f" Then fix {_fix(step)}, leaving {duration(step['remaining_ns'])}." for step in plan[1:])
    return f"Fix {_fix(first)}: {duration(before)} becomes {duration(first['remaining_ns'])}.{''.join(later)}"


def _fix(step: Step) -> str:
    is_doubled = step["code"] == "transfer_bound" or "twice" in step["assumption"]
    supposed = "twice as fast" if is_doubled else "near the GPU's peak"
    return step["subject"] + f" (if {supposed})" * (step["code"] in SUPPOSED_SPEED_UPS)
