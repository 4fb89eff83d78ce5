"""Judges a capture of an earlier release by what that release recorded, so that an upgrade captures nothing.

be0cbb7 recorded only a key. a61c4d6 added what it saw a workload use, and the stamps of the working tree.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger.capture.inputs.files import is_unchanged
from gpuledger.common.digests import signature
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.common.formatting import code, printable
from gpuledger.common.secrets import is_secret_name
from gpuledger.formats.manifest import TREE, Manifest
from gpuledger.pipeline.paths import Run

if TYPE_CHECKING:
    from gpuledger.pipeline.targets import Target

_RECORDED_VARIABLE = re.compile(
    r"(CUDA|CUBLAS|CUDNN|NCCL|PYTORCH|TORCH|TORCHINDUCTOR|TORCHDYNAMO|TRITON|VLLM|JAX|XLA)_"
    r"(?!(\w+_)?(HOME|PATH|ROOT|DIR|VERSION|FILE)$)\w+"
    r"|NVIDIA_TF32_OVERRIDE|OMP_NUM_THREADS"
)


def changes_by_its_record(target: "Target", file: Path, manifest: Manifest) -> Iterator[tuple[str, object]]:
    if "used" not in manifest:
        return
    used, is_scheduled = manifest["used"], bool(manifest["provenance"]["job"])
    stamps = dict(used["files"])
    if file.with_name(TREE).is_file():
        watched = target.present.files(frozenset(target.places(is_scheduled).paths), frozenset(target.left_out)).files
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


def _written_by_workloads() -> set[str]:
    names = set[str]()
    for file in (file for variant in ("", "*") for file in Path().glob(str(Run("*", "*", "*", variant).manifest("*")))):
        with suppress(InputError, AttributeError, TypeError):
            names.update(read_json(file).get("wrote", []))
    return names
