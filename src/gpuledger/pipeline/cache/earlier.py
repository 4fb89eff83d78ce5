"""Judges a capture of an earlier release by what that release recorded, so that an upgrade captures nothing.

be0cbb7 recorded only a key. a61c4d6 added what it saw a workload use, and the stamps of the working tree.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuledger.capture.inputs.files import is_unchanged
from gpuledger.capture.inputs.places import Places
from gpuledger.common.digests import signature
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json, write_private_json
from gpuledger.common.formatting import code, printable
from gpuledger.common.secrets import is_secret_name
from gpuledger.formats.manifest import INPUTS, TREE, Manifest
from gpuledger.pipeline.cache.present import Present, places_now
from gpuledger.pipeline.cache.recapturing import EARLIER_RELEASE, start_of
from gpuledger.pipeline.cache.recording import start_watch
from gpuledger.pipeline.plan.paths import Run
from gpuledger.pipeline.plan.targets import Target

_RECORDED_VARIABLE = re.compile(
    r"(CUDA|CUBLAS|CUDNN|NCCL|PYTORCH|TORCH|TORCHINDUCTOR|TORCHDYNAMO|TRITON|VLLM|JAX|XLA)_"
    r"(?!(\w+_)?(HOME|PATH|ROOT|DIR|VERSION|FILE)$)\w+"
    r"|NVIDIA_TF32_OVERRIDE|OMP_NUM_THREADS"
)


def changes_by_its_record(
    target: Target, present: Present, file: Path, manifest: Manifest
) -> Iterator[tuple[str, object]]:
    if "used" not in manifest:
        return
    used, is_scheduled = manifest["used"], bool(manifest["provenance"]["job"])
    stamps = dict(used["files"])
    if file.with_name(TREE).is_file():
        watched = present.files(
            frozenset(present.places(target, is_scheduled).paths), frozenset(target.project.left_out)
        ).files
        names = (tree := read_json(file.with_name(TREE))["files"]).keys() & watched.keys() - _written_by_workloads()
        stamps |= {name: tree[name] for name in names if not (used["is_complete"] and name.endswith(".py"))}
    for name, stamp in stamps.items():
        if not is_unchanged(name, stamp, now := signature(Path(name)), target.digests):
            yield code(name), now
    inherited = (name for name in os.environ if _RECORDED_VARIABLE.fullmatch(name) and name not in target.workload.env)
    values = {name: printable(os.environ[name]) for name in inherited if not is_secret_name(name)}
    for name in values.keys() | used["variables"].keys():
        if values.get(name) != used["variables"].get(name) and not (is_scheduled and name == "CUDA_VISIBLE_DEVICES"):
            yield f"the variable {code(name)}", values.get(name)


def adopt_earlier_captures(target: Target) -> None:
    """Records the inputs of such a capture while it is still current. From then on it is judged like any other."""
    inputs = None
    for run in target.runs if target.is_captured else ():
        file = target.manifest(run).with_name(INPUTS)
        if not file.exists() and start_of(target, run) == EARLIER_RELEASE:
            manifest = read_json(target.manifest(run))
            used = Places(set(manifest.get("used", {}).get("files", ())), set())
            places = places_now(target, bool(manifest.get("provenance", {}).get("job"))).joined(used)
            write_private_json(file, inputs := inputs or start_watch(target, places).inputs)


def _written_by_workloads() -> set[str]:
    names = set[str]()
    for file in (file for variant in ("", "*") for file in Path().glob(str(Run("*", "*", "*", variant).manifest("*")))):
        with suppress(InputError, AttributeError, TypeError):
            names.update(read_json(file).get("wrote", []))
    return names
