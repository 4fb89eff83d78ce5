"""Sorts kernels into categories, by the user's rules and then by those in kernel_categories.yaml."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from gpuledger.names.kernel_labels import identity
from gpuledger.names.rule_files import read_rules

OTHER = "other"
Rules = Mapping[str, Sequence[str]]


@cache
def _built_in_rules() -> list[tuple[str, re.Pattern[str]]]:
    rules = read_rules(Path(__file__).with_suffix(".yaml"))
    # Verbose, so that a long pattern can be folded over lines.
    flags = re.IGNORECASE | re.VERBOSE
    return [(name, re.compile(pattern, flags)) for rule in rules for name, pattern in rule.items()]


def categorize(name: str, short_name: str, own_rules: Rules) -> str:
    for category, patterns in own_rules.items():
        if any(re.fullmatch(pattern, text) for pattern in patterns for text in (short_name, name)):
            return category
    subject = identity(name)
    return next((category for category, pattern in _built_in_rules() if pattern.search(subject)), OTHER)
