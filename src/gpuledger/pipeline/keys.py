"""Each stage's key is a digest of what the stage reads: the key before it, its own settings, and its own code."""

from functools import cache

from gpuledger.common.digests import data_digest, file_digest
from gpuledger.common.locations import PACKAGE

KEY_LENGTH = 16
# The code that decides what the stored tables hold. Editing a finding or a template must not read a trace again.
_ATTRIBUTING = ("attribution", "columns", "common", "store", "trace")


def key_of(*parts: object) -> str:
    return data_digest(list(parts))[:KEY_LENGTH]


def attributing_code() -> list[str]:
    return [_code_digest(package) for package in _ATTRIBUTING]


def all_code() -> str:
    return _code_digest(".")


def synthetic_code() -> str:
    return _code_digest("synthetic")


@cache
def _code_digest(package: str) -> str:
    """Snakemake does not see the modules that a job imports."""
    files = sorted(
        file for pattern in ("*.py", "*.j2", "categories.yaml") for file in (PACKAGE / package).rglob(pattern)
    )
    return data_digest([file_digest(file) for file in files if "bundled" not in file.relative_to(PACKAGE).parts])
