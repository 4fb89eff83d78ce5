"""The manifest beside a captured report: how it was made. Only its `provenance` is fit to publish."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.formats.analysis import ResultWarning

MANIFEST_VERSION = TREE_VERSION = 1
TREE = "tree.json"


class Stamp(TypedDict):
    signature: list[int]
    sha256: str | None


class Used(TypedDict):
    """What the workload was seen to depend on, beyond what its config names."""

    files: dict[str, Stamp]
    hidden: list[str]  # the hidden files that `sources` matched
    variables: dict[str, str]  # inherited ones that change what a GPU does
    is_complete: bool  # whether all of it was Python
    rewritten: NotRequired[dict[str, Stamp]]  # files that it read and then wrote, as it left them


class Tree(TypedDict):
    """The working tree at the end of a capture. It lies beside the manifest."""

    tree_version: int
    files: dict[str, Stamp]


class Manifest(TypedDict):
    manifest_version: int
    report: str  # a file beside the manifest
    nsys: str
    provenance: dict[str, Any]
    changed_sources: NotRequired[list[str]]  # written to while the workload ran
    more_reports: NotRequired[list[str]]  # in order, from a capture range that repeats
    rank_reports: NotRequired[dict[str, list[str]]]  # by rank, in place of `report` and `more_reports`
    warnings: NotRequired[list[ResultWarning]]
    declared_key: NotRequired[str]  # where it is absent, the key in the file's name
    used: NotRequired[Used]
    wrote: NotRequired[list[str]]  # what changed in the working tree while the workload ran


def report_names(manifest: Manifest, rank: int | None = None) -> list[str]:
    if rank is not None:
        return manifest["rank_reports"][str(rank)]
    return [manifest["report"], *manifest.get("more_reports", [])]


def read_manifest(path: Path) -> Manifest:
    manifest: Manifest = read_json(path)
    if isinstance(manifest, dict) and manifest.get("manifest_version", 0) > MANIFEST_VERSION:
        raise InputError("A newer gpuledger made this capture. Upgrade gpuledger, or use `--forcerun capture`.")
    if not isinstance(manifest, dict) or not Manifest.__required_keys__ <= manifest.keys():
        raise InputError(f"{path}: is not a capture's manifest. Capture again with `--forcerun capture`.")
    return manifest
