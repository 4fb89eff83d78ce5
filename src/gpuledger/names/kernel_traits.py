"""Reads kernel_traits.yaml."""

import re
from collections.abc import Iterable
from pathlib import Path

from gpuledger.names.rule_files import read_rules


def have_trait(trait: str, names: Iterable[str]) -> list[bool]:
    pattern = re.compile(read_rules(Path(__file__).with_suffix(".yaml"))[trait], re.VERBOSE)
    return [bool(pattern.search(name)) for name in names]
