"""A variant is a workload with one set of parameter values, in the working tree or at a revision."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from gpuledger.common.digests import data_digest
from gpuledger.common.privacy import public_message
from gpuledger.common.secrets import REDACTED, is_secret_name
from gpuledger.config.sweeps import Values

COMMIT_LENGTH, LONGEST_NAME = 12, 80
_AT_COMMIT = re.compile(rf"(?P<working>.*?)(?:/variants/|_)at\.(?P<commit>[0-9a-f]{{{COMMIT_LENGTH}}})")


@dataclass(frozen=True)
class Variant:
    values: Values = field(default_factory=dict)
    commit: str = ""  # its first digits; empty for the working tree

    @cached_property
    def public_values(self) -> Values:
        return {
            name: REDACTED if is_secret_name(name) else public_message(value) for name, value in self.values.items()
        }

    @cached_property
    def name(self) -> str:
        """Of its folder, such as `batch-8_dtype-fp16`. It depends on no other variant, and on no order."""
        values = sorted(self.values.items())
        text = "_".join(f"{name}-{self.public_values[name]}" for name, _ in values)
        # Where two sets of values could give one name, even on a disk that ignores case, a digest tells them apart.
        is_plain = all(re.fullmatch(r"[a-z0-9]+(\.[0-9]+)?", value) for _, value in values)
        if not is_plain or self.public_values != self.values or len(text) > LONGEST_NAME:
            text = f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', text)[:LONGEST_NAME]}-{data_digest(values)[:8]}"
        return "_".join(filter(None, (text, self.commit and f"at.{self.commit}")))


def split_commit(target: str) -> tuple[str, str] | None:
    """From the name of a revision's target: that of the working tree's, and the commit."""
    match = _AT_COMMIT.fullmatch(target)
    return (match["working"], match["commit"]) if match else None
