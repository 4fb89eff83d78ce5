"""Chooses a target's capture key.

Its declared key covers what its config says. If any other input has changed since its capture, the next capture gets
a new key, so the last good capture stays until that one succeeds.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.formats.manifest import Manifest
from gpuledger.pipeline.cache.changes import changes_since
from gpuledger.pipeline.cache.present import Present
from gpuledger.pipeline.plan.keys import key_of
from gpuledger.pipeline.plan.targets import Recall, Target


class _Capture(NamedTuple):
    made_at: str
    key: str
    is_declared_alike: bool
    changes: dict[str, object]


def recall(target: Target, present: Present) -> Recall:
    found, declared = list[_Capture](), target.declared_key
    # By a glob, since a comparison may have added runs.
    for file in sorted(Path().glob(str(target.run("*").manifest("*")))) if target.is_captured else ():
        with suppress(InputError, LookupError, AttributeError, TypeError, ValueError):  # see `has_capture`
            manifest: Manifest = read_json(file)
            key, made_at = file.stem.rpartition("-")[2], manifest["provenance"]["captured_at"]
            is_alike = manifest.get("declared_key", key) == declared
            found.append(_Capture(made_at, key, is_alike, changes_since(target, present, file, manifest)))
    alike = [capture for capture in found if capture.is_declared_alike]
    changed_keys = {capture.key for capture in alike if capture.changes}
    outdated = [capture.made_at for capture in alike if capture.key in changed_keys]
    if current := [(capture.made_at, capture.key) for capture in alike if capture.key not in changed_keys]:
        return Recall(max(current)[1], outdated, [])
    key = key_of(declared, ascii([(capture.key, capture.changes) for capture in alike])) if alike else declared
    last = max(found, key=lambda capture: capture.made_at).key if found else None
    changed = list(dict.fromkeys(name for capture in found if capture.key == last for name in capture.changes))
    return Recall(key, outdated, changed or ["its config or its sources"] * bool(found))
