"""The files that workloads wrote, as they left them. While a file is still so, it is no change to the project."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypedDict

from gpuledger.capture.inputs.files import is_untouched
from gpuledger.common.digests import Signature
from gpuledger.common.errors import InputError
from gpuledger.common.files import hold, make_ignored_folder, read_private_json, write_private_json
from gpuledger.pipeline.paths import OUTPUTS, TOP

OUTPUTS_VERSION = 1


class Output(TypedDict):
    left: Signature | None  # None if the workload deleted it
    is_sure: bool  # False for a file that a person could have edited meanwhile, until a capture writes it again


Outputs = dict[str, Output]


def read_outputs() -> Outputs:
    with suppress(InputError, LookupError, TypeError, ValueError):  # without them, captures are just made again
        if (stored := read_private_json(OUTPUTS))["outputs_version"] == OUTPUTS_VERSION:
            return {name: Output(left=own["left"], is_sure=own["is_sure"]) for name, own in stored["files"].items()}
    return {}


@contextmanager
def updating_outputs() -> Iterator[Outputs]:
    make_ignored_folder(TOP.raw)
    with OUTPUTS.with_suffix(".lock").open("a") as lock:
        hold(lock)
        yield (outputs := read_outputs())
        write_private_json(OUTPUTS, {"outputs_version": OUTPUTS_VERSION, "files": outputs})


def is_output(name: str, now: Signature | None, outputs: Outputs) -> bool:
    """Deleting an output is no change either."""
    return name in outputs and outputs[name]["is_sure"] and (not now or is_untouched(outputs[name]["left"], now))
