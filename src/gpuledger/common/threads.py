"""NumPy and Arrow let go of the GIL, so two steps over long columns can share two cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

First = TypeVar("First")
Second = TypeVar("Second")


def side_by_side(
    first: Callable[[], First], second: Callable[[], Second], in_turn: bool = False
) -> tuple[First, Second]:
    """`in_turn` gives up the second core, so that only one step's memory is needed at a time."""
    if in_turn:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()
