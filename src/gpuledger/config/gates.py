"""`--fail-on` rules: METRIC[+ALLOWANCE][@SCOPE], as in `time+5%@preprocessing.resize`."""

import re
from typing import NamedTuple

from gpuledger.common.errors import InputError, did_you_mean

METRICS = ("time", "whole_time", "kernel_count", "transfer_count", "transfer_bytes", "peak_memory")
EVERY_SCOPE = "*"


class Gate(NamedTuple):
    rule: str
    metric: str
    allowance: float
    is_relative: bool
    scope: str | None


def parse_gate(rule: str) -> Gate:
    match = re.fullmatch(r"\s*([\w-]+)\s*(?:\+\s*(\d+(?:\.\d+)?)\s*(%)?)?\s*(?:@(.+))?", rule, re.DOTALL)
    if not match:
        raise InputError(
            f"'{rule}' is not a gate. Write METRIC[+ALLOWANCE][@SCOPE], as in time+5% or kernel_count@decode."
        )
    metric, amount, percent_sign, scope = match.groups()
    if metric not in METRICS:
        raise InputError(f"'{rule}': the metrics are {', '.join(METRICS)}.{did_you_mean(metric, METRICS)}")
    if metric.endswith("time") and amount and not percent_sign:
        raise InputError(f"'{rule}': an allowance on time is a percentage, as in {metric}+{amount}%.")
    if metric == "whole_time" and scope:
        raise InputError(f"'{rule}': whole_time takes no scope. Write time@{scope}.")
    if metric == "peak_memory" and scope:
        raise InputError(f"'{rule}': peak_memory covers the whole run, and takes no scope. Remove @{scope}.")
    return Gate(rule, metric, float(amount or 0) / (100 if percent_sign else 1), bool(percent_sign), scope)
