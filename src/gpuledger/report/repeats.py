"""How much a target's repeats differ. Its report describes the first, which must not be taken for all."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuledger.common.formatting import duration, numbers_in_words, percent
from gpuledger.formats.analysis import OF_THE_WHOLE_RUN, Analysis, RunFinding, finding_title


def spread(values: Sequence[float | None], show: Callable[[Any], str] = duration) -> str:
    """Such as `8.10 ms to 8.42 ms`. Empty if none is known."""
    known = [value for value in values if value is not None]
    return " to ".join(dict.fromkeys(map(show, (min(known), max(known))))) if known else ""


def across_runs(analysis: Analysis) -> Iterator[str]:
    runs = analysis["runs"]
    if len(runs) < 2:
        return
    parts = {
        "the median iteration takes": spread([run["median_iteration_ns"] for run in runs]),
        "the whole run takes": spread([run["span_ns"] for run in runs]),
        "the GPU is busy for": spread([run.get("busy_share") for run in runs], percent),
    }
    if said := [f"{words} {values}" for words, values in parts.items() if values]:
        yield f"Across {len(runs)} runs, {' and '.join(filter(None, [', '.join(said[:-1]), said[-1]]))}."
    if first := runs[0].get("findings"):
        alike = ([one for one in run["findings"] if _is_alike(one, first[0])] for run in runs)
        gains = [own[0]["gain_ns"] for own in alike if own]
        made_in = f"all {len(runs)}" if len(gains) == len(runs) else f"{len(gains)} of {len(runs)}"
        yield f"The first finding is made in {made_in}, with up to {spread(gains)} to gain."
    yield "All other figures are of the first run."


def disagreement(analysis: Analysis) -> str:
    """For the headline, where another run would have had a different one."""
    leading = [run["findings"][:1] for run in analysis["runs"] if "findings" in run]
    others: dict[str, list[int]] = {}
    for number, own in enumerate(leading[1:], 2):
        if bool(own) != bool(leading[0]) or (own and not _is_alike(own[0], leading[0][0])):
            elsewhere = own and leading[0] and own[0]["code"] == leading[0][0]["code"]
            words = f"“{finding_title(own[0])}”{' in another scope' * bool(elsewhere)}" if own else "no finding"
            others.setdefault(words, []).append(number)
    said = (
        f"{numbers_in_words('run', numbers)} {'have' if len(numbers) > 1 else 'has'} {words}{' first' * ('“' in words)}"
        for words, numbers in list(others.items())[:3]
    )
    return f"But the {len(leading)} runs disagree: {'; '.join(said)}." if others else ""


def _is_alike(one: RunFinding, other: RunFinding) -> bool:
    return one["code"] == other["code"] and (one["code"] in OF_THE_WHOLE_RUN or one["path"] == other["path"])
