"""What a run says about the cache: why it captures again, and how old a result is that it did not."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.common.formatting import counted, first_few
from gpuledger.pipeline.plan.comparisons import Result
from gpuledger.pipeline.plan.targets import Target

_UNITS = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))


def why_captured_again(target: Target) -> str | None:
    changed = target.recalled.changed
    if not changed:
        with suppress(InputError, AttributeError):
            edited = (
                name for run in target.runs for name in read_json(target.manifest(run)).get("changed_sources", [])
            )
            return f"`{name}` changed while it was last captured" if (name := next(edited, None)) else None
        return None
    if target.commit:
        # A commit has its own copy of each tracked file, so to name the working tree's would mislead.
        is_file = re.compile("`.*`").fullmatch
        lent = "the working tree (which lends the commit its ignored and `shared` files)"
        changed = list(dict.fromkeys(lent if is_file(name) else name for name in changed))
    return f"{first_few(changed)} changed"


def age_of_reused(result: Result) -> str | None:
    """Says how old the result's oldest run is, unless this pipeline captured all of them."""
    times = []
    for target in [result] if isinstance(result, Target) else result.sides.values():
        for run in target.runs if target.is_captured else ():
            with suppress(InputError, LookupError, TypeError, ValueError):
                provenance = read_json(target.manifest(run))["provenance"]
                if provenance.get("pipeline_id") != target.project.pipeline_id:
                    times.append(datetime.fromisoformat(provenance["captured_at"]))
    if not times:
        return None
    seconds = max(int((datetime.now(UTC) - min(times)).total_seconds()), 1)
    unit, length = next((unit, length) for unit, length in _UNITS if seconds >= length)
    return f"Reused: captured {counted(seconds // length, unit)} ago, at {min(times):%Y-%m-%d %H:%M} UTC."
