"""A variant is a workload with one set of parameter values."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from gpuledger.common.digests import data_digest
from gpuledger.common.privacy import public_message
from gpuledger.common.secrets import REDACTED, is_secret_name
from gpuledger.config.sweeps import Values

LONGEST_NAME = 80


@dataclass(frozen=True)
class Variant:
    values: Values = field(default_factory=dict)

    @cached_property
    def public_values(self) -> Values:
        return {
            name: REDACTED if is_secret_name(name) else public_message(value) for name, value in self.values.items()
        }

    @cached_property
    def name(self) -> str:
        """Its folder's name, such as `batch-8_dtype-fp16`. Adding or reordering values renames no other variant."""
        values = sorted(self.values.items())
        text = "_".join(f"{name}-{self.public_values[name]}" for name, _ in values)
        # Where two sets of values could give one name, even on a disk that ignores case, a digest tells them apart.
        is_plain = all(re.fullmatch(r"[a-z0-9]+(\.[0-9]+)?", value) for _, value in values)
        if not is_plain or self.public_values != self.values or len(text) > LONGEST_NAME:
            text = f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', text)[:LONGEST_NAME]}-{data_digest(values)[:8]}"
        return text
