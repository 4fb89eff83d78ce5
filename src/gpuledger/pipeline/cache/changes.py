"""A capture is current only while its files, packages, variables, nsys and driver are all unchanged."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuledger.capture.inputs.files import MOST_FILES, is_unchanged
from gpuledger.capture.inputs.places import Places
from gpuledger.capture.machine.tools import find_tool
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_private_json
from gpuledger.common.formatting import code
from gpuledger.formats.manifest import INPUTS, INPUTS_VERSION, Inputs, Manifest
from gpuledger.pipeline.cache.earlier import changes_by_its_record
from gpuledger.pipeline.cache.outputs import fed_to, is_output
from gpuledger.pipeline.cache.present import Present
from gpuledger.pipeline.plan.targets import Target

# What has changed, in words, and how it is now.
Changes = Iterator[tuple[str, object]]


def changes_since(target: Target, present: Present, file: Path, manifest: Manifest) -> dict[str, object]:
    """What differs now from the capture whose manifest is in `file`. Each change is given with the present value."""
    is_scheduled = bool(manifest["provenance"]["job"])
    changes = dict(_of_the_machine(target, present, manifest, is_scheduled))
    if not manifest.get("has_inputs") and not file.with_name(INPUTS).exists():
        return changes | dict(changes_by_its_record(target, present, file, manifest))
    with suppress(InputError, LookupError, TypeError, ValueError, AttributeError):
        inputs: Inputs = read_private_json(file.with_name(INPUTS))
        if inputs["inputs_version"] == INPUTS_VERSION:
            changes |= {
                f"{code(key)} in the config": now for key, now in _differing(inputs["settings"], target.setting_digests)
            }
            changes |= _of_files_and_packages(target, present, inputs, is_scheduled)
            return changes | {
                f"the variable {code(name)}": now for name, now in _differing(inputs["variables"], target.variables)
            }
    return changes | {"the record of its inputs": None}


def _differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> Changes:
    return ((name, now.get(name)) for name in sorted(then.keys() | now.keys()) if then.get(name) != now.get(name))


def _of_files_and_packages(target: Target, present: Present, inputs: Inputs, is_scheduled: bool) -> Changes:
    then, left_out = inputs["files"], {*inputs["left_out"], *target.project.left_out}
    places = present.places(target, is_scheduled).joined(Places(set(inputs["paths"]), set(inputs["libraries"])))
    now, libraries = present.files(frozenset(places.paths), frozenset(left_out))

    fed = fed_to(target.workload.name, target.named_inputs, present.outputs)

    def is_nodes_own(name: str) -> bool:
        return is_scheduled and Path(name).is_absolute() and not Path(name).parent.exists()

    if len(now) > MOST_FILES:
        yield f"any of over {MOST_FILES:,} files, which are too many to check (narrow them with `sources`)", None
    for name in sorted(then.keys() | now.keys()) if len(now) <= MOST_FILES else ():
        if not is_unchanged(name, then.get(name), now.get(name), target.digests):
            is_ours_now = name not in now and os.path.isfile(name)  # noqa: PTH113 (never raises)
            is_written = name not in fed and is_output(name, now.get(name), present.outputs)
            if not (is_written or is_ours_now or is_nodes_own(name)):
                yield code(name), now.get(name)
    packages = present.packages(frozenset(places.libraries | libraries), frozenset(inputs["imported"]))
    for name, digest in _differing(inputs["packages"], packages.digests):
        if not (name in packages.ours or name in inputs["our_packages"] or is_nodes_own(name)):
            yield f"the package {code(Path(name).name.removesuffix('.dist-info'))}", digest


def _of_the_machine(target: Target, present: Present, manifest: Manifest, is_scheduled: bool) -> Changes:
    """Compares the versions of nsys and the driver, unless this machine lacks them, as a login node does.

    torch is among the workload's packages.
    """
    then, nsys = manifest["provenance"], manifest["nsys"]
    with suppress(InputError):
        if not (is_scheduled or target.device.setup):
            nsys = find_tool("nsys", target.config.nsys, os.environ | target.workload.env) or nsys
    if target.workload.profiler == "nsys" and (version := present.version(nsys)) and version != then["nsys_version"]:
        yield "nsys", version
    if not is_scheduled and (driver := target.project.equipment.machine.driver) and driver != then["driver"]:
        yield "the driver", driver
