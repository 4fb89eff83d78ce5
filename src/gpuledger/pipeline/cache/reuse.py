"""Chooses a target's capture key.

Its declared key covers what its config says. If any other input has changed since its capture, the next capture gets
a new key, so the last good one stays until that succeeds.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpuledger.common.errors import InputError
from gpuledger.common.files import make_ignored_folder, read_json, read_private_json, write_private_json
from gpuledger.formats.manifest import Manifest
from gpuledger.pipeline.cache.changes import changes_since
from gpuledger.pipeline.keys import key_of
from gpuledger.pipeline.paths import ResultFolder

if TYPE_CHECKING:
    from gpuledger.pipeline.targets import Target

PLANNED_VERSION = 2


class Recall(NamedTuple):
    key: str  # of the capture that is current, or of the one to make
    outdated: list[str]  # when each capture that no longer stands was made
    changed: list[str]  # in words, what has changed since the last capture, if none stands


class Planned(NamedTuple):
    """What the pipeline saw, and its jobs cannot."""

    declared_key: str
    capture_key: str
    variables: dict[str, str]
    left_out: list[str]
    pipeline_id: str


class _Found(NamedTuple):
    made_at: str
    key: str
    is_declared_alike: bool
    changes: dict[str, object]


def write_planned(result: ResultFolder, planned: Planned) -> None:
    make_ignored_folder(result.raw)
    write_private_json(result.planned, {"planned_version": PLANNED_VERSION} | planned._asdict())


def read_planned(result: ResultFolder, declared_key: str) -> Planned | None:
    """None unless the pipeline planned with the same config and sources."""
    stored = read_private_json(result.planned) if result.planned.is_file() else {}
    is_ours = (stored.pop("planned_version", None), stored.get("declared_key")) == (PLANNED_VERSION, declared_key)
    return Planned(**stored) if is_ours else None


def recall(target: "Target") -> Recall:
    found, declared = list[_Found](), target.declared_key
    # Also the runs that a comparison added.
    for file in sorted(Path().glob(str(target.run("*").manifest("*")))) if target.is_captured else ():
        with suppress(InputError, LookupError, AttributeError, TypeError, ValueError):  # `outdated` deals with those
            manifest: Manifest = read_json(file)
            key, made_at = file.stem.rpartition("-")[2], manifest["provenance"]["captured_at"]
            is_alike = manifest.get("declared_key", key) == declared
            found.append(_Found(made_at, key, is_alike, changes_since(target, file, manifest)))
    alike = [own for own in found if own.is_declared_alike]
    changed_keys = {own.key for own in alike if own.changes}
    outdated = [own.made_at for own in alike if own.key in changed_keys]
    if standing := [(own.made_at, own.key) for own in alike if own.key not in changed_keys]:
        return Recall(max(standing)[1], outdated, [])
    key = key_of(declared, ascii([(own.key, own.changes) for own in alike])) if alike else declared
    last = max(found, key=lambda own: own.made_at).key if found else None
    changed = list(dict.fromkeys(name for own in found if own.key == last for name in own.changes))
    return Recall(key, outdated, changed or ["its config or its sources"] * bool(found))
