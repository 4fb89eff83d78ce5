"""Brings a capture of an earlier release under the rule for the cache, from the first run that finds it standing."""

from gpuledger.capture.inputs.places import Places
from gpuledger.common.files import read_json, write_private_json
from gpuledger.formats.manifest import INPUTS
from gpuledger.pipeline.recapturing import EARLIER_RELEASE, start_of
from gpuledger.pipeline.recording import start_watch
from gpuledger.pipeline.targets import Target


def adopt_earlier_captures(target: Target) -> None:
    inputs = None
    for run in target.runs if target.is_captured else ():
        file = target.manifest(run).with_name(INPUTS)
        if not file.exists() and start_of(target, run) == EARLIER_RELEASE:
            manifest = read_json(target.manifest(run))
            used = Places(set(manifest.get("used", {}).get("files", ())), set())
            places = target.places(bool(manifest.get("provenance", {}).get("job"))).joined(used)
            write_private_json(file, inputs := inputs or start_watch(target, places).inputs)
