"""Where a comparison's analyses lie, and whether they are still the ones that were compared."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuledger.common.digests import data_digest
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.common.privacy import public_text
from gpuledger.formats.analysis import trace_digest
from gpuledger.formats.comparison import Comparison, Side
from gpuledger.formats.reading import analysis_path


def way_to(analysis: Path, folder: Path) -> str | None:
    """Relative to `folder`. A way that leads through someone's home folder is not published."""
    way = os.path.relpath(analysis_path(analysis).resolve(), folder.resolve())
    rooted = "/" + re.sub(r"^(\.\./)+", "", way)
    return way if way.isprintable() and public_text(rooted) == rooted else None


def analysis_digests(analyses: Sequence[Path], folder: Path) -> dict[str, str]:
    """By the way to each. They are of the content, whatever git or a formatter makes of the layout."""
    ways = {way: path for path in analyses if (way := way_to(path, folder))}
    return {way: data_digest(read_json(analysis_path(path))) for way, path in ways.items()}


def replaced_sides(comparison: Comparison, folder: Path) -> list[str]:
    """Of `before` and `after`. One that is gone, as when the comparison was copied elsewhere, is not replaced."""
    sides = {"before": comparison["before"], "after": comparison["after"]}
    return [name for name, side in sides.items() if _is_replaced(side, folder)]


def _is_replaced(side: Side, folder: Path) -> bool:
    for way, digest in side.get("analysis_digests", {}).items():
        with suppress(InputError):
            if data_digest(read_json(folder / way)) != digest:
                return True
    if "analysis_digests" not in side and "analysis" in side:  # from the pipeline, or an earlier release
        with suppress(InputError, LookupError, TypeError):
            return trace_digest(read_json(folder / side["analysis"])) != side["trace_digests"][0]
    return False
