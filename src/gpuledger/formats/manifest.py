"""The manifest beside a captured report: how it was made. Only its `provenance` is fit to publish."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.formats.analysis import ResultWarning

MANIFEST_VERSION = INPUTS_VERSION = 1
INPUTS, TREE = "inputs.json", "tree.json"  # beside the manifest


class Stamp(TypedDict):
    signature: list[int]
    sha256: str | None


class Inputs(TypedDict):
    """All that a capture may depend on, as it was when the capture began."""

    inputs_version: int
    settings: dict[str, str]  # a digest of each of its keys in the config
    paths: list[str]
    left_out: list[str]
    files: dict[str, Stamp]  # all under `paths`
    libraries: list[str]
    imported: list[str]  # the entries of those that it loaded
    packages: dict[str, str]
    our_packages: list[str]
    variables: dict[str, str]  # digests


class Used(TypedDict):
    """What release a61c4d6 saw a workload use. It also wrote the stamps of the working tree, as `files` in TREE."""

    files: dict[str, Stamp]
    variables: dict[str, str]
    is_complete: bool  # whether all of it was Python


class Manifest(TypedDict):
    manifest_version: int
    report: str  # a file beside the manifest
    nsys: str  # the profiler's program
    provenance: dict[str, Any]
    profiler: NotRequired[str]  # nsys, where it is absent
    changed_sources: NotRequired[list[str]]  # written to while the workload ran
    more_reports: NotRequired[list[str]]  # in order, from a capture range that repeats
    rank_reports: NotRequired[dict[str, list[str]]]  # by rank, in place of `report` and `more_reports`
    warnings: NotRequired[list[ResultWarning]]
    declared_key: NotRequired[str]  # where it is absent, the key in the file's name
    has_inputs: NotRequired[bool]  # absent where an earlier release captured
    used: NotRequired[Used]
    wrote: NotRequired[list[str]]  # with `used`: what changed in the working tree while the workload ran


def report_files(path: Path, manifest: Manifest, rank: int | None = None) -> list[Path]:
    """The reports of a run, or of one of its ranks. They lie beside the manifest, which is at `path`."""
    if rank is not None:
        return list(map(path.with_name, manifest["rank_reports"][str(rank)]))
    return list(map(path.with_name, [manifest["report"], *manifest.get("more_reports", [])]))


def read_manifest(path: Path) -> Manifest:
    manifest: Manifest = read_json(path)
    if isinstance(manifest, dict) and manifest.get("manifest_version", 0) > MANIFEST_VERSION:
        raise InputError("A newer gpuledger made this capture. Upgrade gpuledger, or use `--forcerun capture`.")
    if not isinstance(manifest, dict) or not Manifest.__required_keys__ <= manifest.keys():
        raise InputError(f"{path}: is not a capture's manifest. Capture again with `--forcerun capture`.")
    return manifest
