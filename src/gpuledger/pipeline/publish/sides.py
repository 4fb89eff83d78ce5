"""Where a comparison's analyses lie, and whether they are still the ones that were compared."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuledger.common.digests import data_digest
from gpuledger.common.errors import InputError
from gpuledger.common.privacy import public_text
from gpuledger.formats.analysis import Analysis, trace_digest
from gpuledger.formats.comparison import Comparison, Side
from gpuledger.formats.reading import NO_ROWS, analysis_path, read_result

# The rest of an analysis follows from these, and can take seconds to read.
_IDENTIFYING = ("provenance", "settings", "runs", "totals", "span_ns")


def way_to(analysis: Path, folder: Path) -> str | None:
    """The analysis's path from `folder`. None if it leads through someone's home folder, which is not published."""
    way = os.path.relpath(analysis_path(analysis).resolve(), folder.resolve())
    rooted = "/" + re.sub(r"^(\.\./)+", "", way)
    return way if way.isprintable() and public_text(rooted) == rooted else None


def locate_sides(comparison: Comparison, before: Path, after: Path, folder: Path) -> None:
    """Notes in the comparison where its analyses lie, so that `view` finds them."""
    for side, path in ((comparison["before"], before), (comparison["after"], after)):
        if way := way_to(path, folder):
            side["analysis"] = way


def analysis_digests(analyses: Mapping[Path, Analysis], folder: Path) -> dict[str, str]:
    """A digest of each analysis, by its path from `folder`. Reformatting the JSON does not change it."""
    return {way: _digest(analysis) for path, analysis in analyses.items() if (way := way_to(path, folder))}


def _digest(analysis: Any) -> str:
    return data_digest([analysis.get(key) for key in _IDENTIFYING])


def replaced_sides(comparison: Comparison, folder: Path) -> list[str]:
    """Which of `before` and `after` now hold another analysis. A side that is merely gone does not count."""
    sides = {"before": comparison["before"], "after": comparison["after"]}
    return [name for name, side in sides.items() if _is_replaced(side, folder)]


def _is_replaced(side: Side, folder: Path) -> bool:
    for way, digest in side.get("analysis_digests", {}).items():
        with suppress(InputError, AttributeError):
            if _digest(read_result(folder / way, NO_ROWS)[0]) != digest:
                return True
    if "analysis_digests" not in side and "analysis" in side:  # from the pipeline, or an earlier release
        with suppress(InputError, LookupError, TypeError):
            return trace_digest(read_result(folder / side["analysis"], NO_ROWS)[0]) != side["trace_digests"][0]
    return False
