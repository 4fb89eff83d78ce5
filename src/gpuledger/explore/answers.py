"""An answer is a JSON object of figures and lists. Here its lists are cut to fit, and it says what was left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpuledger.common.formatting import as_json, shortened
from gpuledger.explore.result import NoTablesError
from gpuledger.formats.analysis import ResultWarning
from gpuledger.formats.answers import ANSWER_VERSION
from gpuledger.report.headline import LOUD_WARNINGS

MOST_BYTES = 9_999  # with the line end, under 10 kB
ROWS = 10
# Rows of each list, and characters of each text. Tried in order until the answer fits.
BUDGETS = ((ROWS, 2_000), (8, 1_000), (6, 600), (5, 600), (4, 400), (3, 400), (2, 200), (1, 120), (1, 40), (0, 40))
Answer = dict[str, Any]


class Rows(NamedTuple):
    """A list that may be too long to make whole."""

    total: int
    first: Callable[[int], list[Any]]  # so many of those that matter most
    covered: Callable[[list[Any]], int] = len  # how many of the total these stand for


def rows_of(items: Sequence[Any], describe: Callable[[Any], Any] = lambda item: item) -> Rows:
    return Rows(len(items), lambda count: [describe(item) for item in items[:count]])


def new_answer(subject: str, title: str, synthetic: bool, warnings: Iterable[ResultWarning]) -> Answer:
    by_weight = sorted(warnings, key=lambda warning: warning["code"] not in LOUD_WARNINGS)
    return {
        "answer_version": ANSWER_VERSION,
        "subject": subject,
        "title": title,
        "synthetic": synthetic,
        "warnings": rows_of(by_weight),
    }


@contextmanager
def from_tables(answer: Answer, *keys: str) -> Iterator[None]:
    """For a block that fills in these keys. Without the tables they are null, and the answer says why."""
    answer |= {key: None for key in keys if key not in answer}
    try:
        yield
    except NoTablesError as error:
        answer["needs_tables"] = {"for": list(keys), "because": f"The stored tables {error}"}


def cut(answer: Answer, rows: int, characters: int | None = None) -> Answer:
    left_out = Counter[str]()

    def fitted(value: Any, key: str) -> Any:
        if isinstance(value, Rows):
            # Warnings can overturn all the rest, so they go last.
            shown = value.first(max(rows, 3) if key == "warnings" else rows)
            left_out[key] += value.total - value.covered(shown)
            return [fitted(row, key) for row in shown]
        if isinstance(value, dict):
            prefix = f"{key}." * (key == "critical_path")  # which has `scopes` and `kernels` of its own
            return {name: fitted(own, prefix + name) for name, own in value.items()}
        if isinstance(value, list):
            return [fitted(own, key) for own in value]
        if isinstance(value, str) and characters and len(value) > characters and key != "headline":
            left_out["characters"] += len(value) - characters + 1
            return shortened(value, characters)
        return value

    return {**fitted(answer, ""), "left_out": dict(+left_out)}


def fitting(answer: Answer, limit: int | None, budgets: Iterable[tuple[int, int]] = BUDGETS) -> Answer:
    """With a `limit`, lists have that many rows and nothing else is cut."""
    if limit is not None:
        return cut(answer, limit)
    for rows, characters in budgets:
        if len(as_json(fitted := cut(answer, rows, characters)).encode()) < MOST_BYTES:
            break
    return fitted
