"""Python objects that the jobs of one stage hand on to each other, under raw/.

They have no version: the stage's key covers its code, so only the code that wrote them reads them.
"""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any


def pass_on(path: Path, things: Iterable[object]) -> None:
    """One after another, so that neither side needs all of them in memory."""
    with path.open("wb") as file:
        for thing in things:
            pickle.dump(thing, file, pickle.HIGHEST_PROTOCOL)


def passed(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek():
            yield pickle.load(file)
