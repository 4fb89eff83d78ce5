"""Reads advice.yaml."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.names.rule_files import read_rules


class Signature(NamedTuple):
    next_step: str = ""
    confirm: str = ""
    title: str = ""


def table(name: str) -> dict[str, Any]:
    rows: dict[str, Any] = read_rules(Path(__file__).with_suffix(".yaml"))[name]
    return rows


def signature(name: str) -> Signature:
    return Signature(**table("signatures")[name]) if name else Signature()


def matching(name: str, subject: str) -> str:
    """The first advice in that table whose pattern is found; empty if none is."""
    return next((text for pattern, text in table(name).items() if re.search(pattern, subject)), "")
