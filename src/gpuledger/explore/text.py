"""An answer as lines for a terminal. Keys say their units, so one routine formats them all."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gpuledger.analyses.gpu.metrics import METRICS
from gpuledger.common.formatting import OUTSIDE, UNKNOWN, duration, flops, number, percent, printable, signed, size
from gpuledger.explore.answers import Answer
from gpuledger.report.columns import text_table, text_tree

# A row's names stand last and unpadded, since they can be long.
_NAMES: tuple[str, ...] = ("subject", "waits_for", "name", "kernel", "route", "scope", "reason", "frames")
_NAMES += ("operator", "inputs", "module", "source")
_OWN_LINES = ("full_name", "message", "next_step", "change")
_IDS = ("pid", "rank", "index", "iteration", "scope_index")
_SIDE_BY_SIDE = {"figures": ("This", "median", "Median"), "before": ("Before", "after", "After")}
_TITLES = {
    "idle": "GPU idle, by cause",
    "kernel idle": "GPU idle just before them, by cause",
    "iteration idle": "The GPU meanwhile: idle by cause, and busy",
    "differences": "Differences from the median iteration (a scope's time is its own, without its children)",
    "calls": "CUDA calls",
    "kernel calls": "Launched by",
    "account": "Where the whole run's time differs",
    "slowest_iterations": "Slowest iterations, each with the CUDA call that grew most against the median iteration",
    "stacks": "Call stacks",
    "plan": "Plan: each gain comes after the fixes above it",
    "critical_path": "Critical path",
}
_HEADINGS = {"scope_index": "#", "duration_ns": "Time", "start_ns": "At", "p95_iteration_ns": "p95 iteration"}
_HEADINGS |= {"call_change_ns": "Grew by", "call_max_ns": "Its longest", "max_ns": "Longest", "min_ns": "Shortest"}
_HEADINGS |= {"flops": "FLOPs", "model_flops": "Model FLOPs an iteration", "growth_bytes": "Growth an iteration"}
_HEADINGS |= {"model_flop_utilization": "Model FLOP utilisation", "sm_active": "SMs active"}
_HEADINGS |= {"dram_read": "DRAM read", "dram_write": "DRAM write"}
_HEADINGS |= {"span_ns": "Whole run", "instances": "Count"}
_HEADINGS |= {"warmup": "Warm-up", "warmup_iterations": "Warm-up iterations"}
_HEADINGS |= {"mean_between_ns": "Mean host time between iterations", "not_launched_ns": "Nothing launched"}
_HEADINGS |= {"after_sync_ns": "After a sync", "queued_ns": "Work queued", "unknown_ns": "Cause unknown"}
_HEADINGS |= {"subject": "Fix", "static_shared_bytes": "Shared", "dynamic_shared_bytes": "Dynamic"}


def answer_lines(answer: Answer) -> Iterator[str]:
    subject = {"pattern": "kernels that match"} | {key: key for key in ("scope", "operator", "module", "source")}
    about = "".join(f", {words} {answer[key]}" for key, words in subject.items() if key in answer)
    yield f"{answer['title']}{' (synthetic)' * answer['synthetic']}{about}"
    yield from (f"warning: {warning['message']}" for warning in answer["warnings"])
    yield from filter(None, [answer.get("headline"), *answer.get("notes", [])])
    yield from (
        [f"Basis: {answer['basis'].replace('_', ' ')}. Present: {answer['presence']}."] if "basis" in answer else []
    )
    for key, value in answer.items():
        if key in ("warnings", "notes", "left_out", "needs_tables", "median", "after", "scope_interval") or not value:
            continue
        if isinstance(value, dict | list):
            yield ""
            yield (
                _TITLES.get(f"{answer['subject']} {key}")
                or _TITLES.get(key)
                or _heading(key.replace("before", "figures"))
            )
            body: Iterable[str] = _path_lines(answer)
            if key != "critical_path":
                body = _figure_lines(answer, key) if isinstance(value, dict) else _row_lines(value)
            yield from (f"  {line}" for line in body)
            yield from [f"  and {more:,} more"] if (more := answer["left_out"].get(key)) else []
    if needs := answer.get("needs_tables"):
        yield from ("", f"Not shown: {', '.join(key.replace('_', ' ').replace('.', ': ') for key in needs['for'])}.")
        yield needs["because"]
    if more := answer["left_out"].get("warnings"):
        yield f"{more:,} more warnings are left out. --limit shows them."


def _heading(key: str) -> str:
    words = key.removesuffix("_ns").replace("_", " ").replace("gpu", "GPU").replace("nccl", "collectives")
    return _HEADINGS.get(key) or words[0].upper() + words[1:]


def _shown(key: str, value: Any) -> str:
    if value is None:
        return UNKNOWN
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) or key in _IDS:
        return printable(str(value))
    if isinstance(value, list):
        return " to ".join(f"{end:+.1%}" for end in value) if key == "interval" else "×".join(map(str, value))
    if key in ("share", "share_of_peak", "model_flop_utilization"):
        return percent(value)
    if key in METRICS:
        return percent(value, 100)
    if key.endswith("flops"):
        return flops(value)
    if key == "start_ns":
        return f"{value / 1e9:,.6f} s"
    if key.endswith("_ns"):
        return signed(value) if key.endswith("change_ns") else duration(value)
    return f"{value:+.1%}" if key == "change" else size(value) if key.endswith("bytes") else number(value)


def _figure_lines(answer: Answer, key: str) -> list[str]:
    first, other, second = _SIDE_BY_SIDE.get(key, ("", "", ""))
    sides = [answer[key], *filter(None, [answer.get(other)])]
    names = list(dict.fromkeys(name for side in sides for name in side))
    cells = [[_shown(name, side.get(name)) for side in sides] for name in names]
    lines = text_table([first, second, ""] if len(sides) > 1 else ["", ""], cells, [[_heading(name)] for name in names])
    return lines if len(sides) > 1 else lines[1:]


def _own_line(key: str, value: Any) -> str:
    if key == "change":
        return f"Replay: gpuledger whatif RESULT {printable(shlex.join(value))}"
    return f"Try: {value}" if key == "next_step" else str(value)


def _path_lines(answer: Answer) -> Iterator[str]:
    path = answer["critical_path"]
    kinds = [{"time_ns": own["time_ns"], "waits_for": own["kind"]} for own in path["kinds"] if own["time_ns"]]
    scopes = [
        {"time_ns": own["time_ns"], "mostly": next(iter(own["by_kind"])), "scope": ".".join(own["path"]) or None}
        for own in path["scopes"]
    ]
    kernels = [{"time_ns": own["time_ns"], "kernel": own["label"]} for own in path["kernels"]]
    for key, rows in (("kinds", kinds), ("scopes", scopes), ("kernels", kernels)):
        shares = [{"share": row["time_ns"] / path["total_ns"]} | row for row in rows]
        yield from _row_lines(shares) if rows else ()
        yield from [f"and {more:,} more"] if (more := answer["left_out"].get(f"critical_path.{key}")) else []
    yield from path["notes"]


def _row_lines(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    # A column that no row knows would be only dashes.
    keys = [
        key
        for key in dict.fromkeys(key for row in rows for key in row)
        if any(row.get(key) is not None for row in rows)
    ]
    own_lines = [key for key in _OWN_LINES if any(isinstance(row.get(key), str | list) for row in rows)]
    names = [key for key in rows[0] if key in _NAMES and (key in keys or key == "scope")]
    names = [key for key in names if key != "source" or "message" not in keys]  # a finding's message names it
    figures = [key for key in keys if key not in (*_NAMES, *own_lines, "depth", "names", "path")]
    cells, headings = [[_shown(key, row.get(key)) for key in figures] for row in rows], list(map(_heading, figures))
    if "names" in keys:
        return text_tree([*headings, "Scope"], cells, rows)

    def label(row: Mapping[str, Any]) -> str:
        no_scope = UNKNOWN if "code" in row else OUTSIDE
        return ", ".join(no_scope if key == "scope" and row[key] is None else _shown(key, row[key]) for key in names)

    words = [at for at, key in enumerate(figures) if any(isinstance(row.get(key), str) for row in rows)]
    headings.append(", ".join(map(_heading, names)))
    heading, *lines = text_table(headings, cells, [[label(row)] for row in rows], words)
    with_own_lines = [heading]
    for row, line in zip(rows, lines, strict=True):
        own = (f"    {_own_line(key, row[key])}" for key in own_lines if row.get(key))
        with_own_lines += [line, *own]
    return with_own_lines
