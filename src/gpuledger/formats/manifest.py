"""The manifest beside a captured report: how it was made. Only its `provenance` is fit to publish."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json

MANIFEST_VERSION = 1


class Manifest(TypedDict):
    manifest_version: int
    report: str  # a file beside the manifest
    nsys: str
    provenance: dict[str, Any]
    changed_sources: NotRequired[list[str]]  # written to while the workload ran


def read_manifest(path: Path) -> Manifest:
    manifest: Manifest = read_json(path)
    if isinstance(manifest, dict) and manifest.get("manifest_version", 0) > MANIFEST_VERSION:
        raise InputError("A newer gpuledger made this capture. Upgrade gpuledger, or use `--forcerun capture`.")
    if not isinstance(manifest, dict) or not Manifest.__required_keys__ <= manifest.keys():
        raise InputError(f"{path}: is not a capture's manifest. Capture again with `--forcerun capture`.")
    return manifest
