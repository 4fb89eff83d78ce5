"""Whether a capture still stands for the project, by what it was seen to use.

A target's declared key covers what its config names. What a capture really used is known only afterwards, and is in
its manifest. If any of that has changed, the next capture gets a new key, so the last good one stays until it succeeds.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from gpuledger.capture.sources import hidden_sources
from gpuledger.capture.stamps import has_changed
from gpuledger.common.digests import DigestCache, signature
from gpuledger.common.errors import InputError
from gpuledger.common.files import make_ignored_folder, read_json, write_atomically
from gpuledger.common.formatting import printable
from gpuledger.common.secrets import is_secret_name
from gpuledger.config.model import Workload
from gpuledger.formats.manifest import Manifest
from gpuledger.pipeline.keys import key_of
from gpuledger.pipeline.paths import ResultFolder, Run

PLANNED_VERSION = 1
_CHANGES_GPU_WORK = re.compile(
    r"(CUDA|CUBLAS|CUDNN|NCCL|PYTORCH|TORCH|TORCHINDUCTOR|TORCHDYNAMO|TRITON|VLLM|JAX|XLA)_\w+"
    r"|NVIDIA_TF32_OVERRIDE|OMP_NUM_THREADS"
)
# These say where something is installed, and differ from shell to shell.
_SAYS_WHERE = re.compile(r"\w+_(HOME|PATH|ROOT|DIR|VERSION|FILE)")


class Recall(NamedTuple):
    key: str  # of the capture that is current, or of the one to make
    outdated: list[str]  # when each capture that no longer stands was made


class Planned(NamedTuple):
    declared_key: str
    capture_key: str
    variables: dict[str, str]  # the pipeline's inherited ones
    pipeline_id: str


def write_planned(result: ResultFolder, planned: Planned) -> None:
    make_ignored_folder(result.raw)
    write_atomically(result.planned, orjson.dumps({"planned_version": PLANNED_VERSION} | planned._asdict()))


def read_planned(result: ResultFolder, declared_key: str) -> Planned | None:
    """None unless the pipeline planned with the same config and sources."""
    stored = read_json(result.planned) if result.planned.is_file() else {}
    is_ours = (stored.get("planned_version"), stored.get("declared_key")) == (PLANNED_VERSION, declared_key)
    return (
        Planned(declared_key, stored["capture_key"], stored["variables"], stored.get("pipeline_id", ""))
        if is_ours
        else None
    )


def inherited_variables(workload: Workload) -> dict[str, str]:
    """Those of this process that change what a GPU does, and that the workload does not set itself."""
    names = (name for name in os.environ if _CHANGES_GPU_WORK.fullmatch(name) and not _SAYS_WHERE.fullmatch(name))
    return {
        name: printable(os.environ[name])
        for name in sorted(names)
        if name not in workload.env and not is_secret_name(name)
    }


def hidden_names(workload: Workload) -> list[str]:
    return [str(file) for file in hidden_sources(workload) if str(file).isprintable()]


def recall(workload: Workload, runs: Iterable[Run], declared_key: str, digests: DigestCache) -> Recall:
    hidden, variables = set(hidden_names(workload)), inherited_variables(workload)
    changes: dict[str, dict[str, object]] = {}
    made_at: dict[str, list[str]] = {}
    for file in (file for run in runs for file in Path().glob(str(run.manifest("*")))):
        key = file.stem.rpartition("-")[2]
        with suppress(InputError, LookupError, AttributeError, TypeError, ValueError):  # `outdated` deals with those
            manifest: Manifest = read_json(file)
            if manifest.get("declared_key", key) == declared_key:
                own = _changes(manifest, hidden, variables, digests)
                made_at.setdefault(key, []).append(manifest["provenance"]["captured_at"])
                changes.setdefault(key, {}).update(own)
    outdated = [time for key, own in changes.items() if own for time in made_at[key]]
    if current := [key for key, own in changes.items() if not own]:
        return Recall(max(current, key=lambda key: max(made_at[key])), outdated)
    return Recall(key_of(declared_key, changes) if changes else declared_key, outdated)


def _changes(
    manifest: Manifest, hidden: set[str], variables: Mapping[str, str], digests: DigestCache
) -> dict[str, object]:
    """What differs, and how it is now. A capture by a release that learned nothing is taken to stand."""
    if "used" not in manifest:
        return {}
    used = manifest["used"]
    names = [name for name, stamp in used["files"].items() if has_changed(name, stamp, digests)]
    changes: dict[str, object] = {name: signature(Path(name)) for name in (*names, *hidden.difference(used["hidden"]))}
    for name in variables.keys() | used["variables"].keys():
        is_schedulers = name == "CUDA_VISIBLE_DEVICES" and manifest["provenance"]["job"]
        if variables.get(name) != used["variables"].get(name) and not is_schedulers:
            changes[f"${name}"] = variables.get(name)
    return changes
