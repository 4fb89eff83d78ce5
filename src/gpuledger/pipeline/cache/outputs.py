"""The files that workloads wrote, as they left them. While a file is still so, it is no change to the project."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from gpuledger.capture.inputs.files import is_untouched
from gpuledger.common.digests import Signature, signature
from gpuledger.common.errors import InputError
from gpuledger.common.files import absolute, locked, read_private_json, write_private_json
from gpuledger.pipeline.plan.paths import OUTPUTS

OUTPUTS_VERSION = 1


class Output(TypedDict):
    left: Signature | None  # None if the workload deleted it
    is_sure: bool  # False for a file that a person could have edited meanwhile, until a capture writes it again
    writers: list[str]  # the workloads
    is_made: bool  # by a run: neither there before it, nor a product of `build`


Outputs = dict[str, Output]


def read_outputs() -> Outputs:
    with suppress(InputError, LookupError, TypeError, ValueError):  # without them, captures are just made again
        if (stored := read_private_json(OUTPUTS))["outputs_version"] == OUTPUTS_VERSION:
            return {
                name: Output(left=own["left"], is_sure=own["is_sure"], writers=own["writers"], is_made=own["is_made"])
                for name, own in stored["files"].items()
            }
    return {}


@contextmanager
def updating_outputs() -> Iterator[Outputs]:
    with locked(OUTPUTS.with_suffix(".lock")):
        yield (outputs := read_outputs())
        write_private_json(OUTPUTS, {"outputs_version": OUTPUTS_VERSION, "files": outputs})


def made_by(workload: str) -> list[Path]:
    """The files that the workload made, and that nobody has written to since."""
    own = {name: own for name, own in read_outputs().items() if own["is_made"] and workload in own["writers"]}
    files = (name for name in own if name.endswith("/") or is_untouched(own[name]["left"], signature(Path(name))))
    return list(map(absolute, files))


def fed_to(workload: str, named: Collection[str], outputs: Outputs) -> set[str]:
    """What other workloads wrote under a path that this one names and does not write to: that is its input."""
    under = ([name for name in outputs if f"{name}/".startswith(f"{path}/")] for path in named)
    return {name for names in under if not any(workload in outputs[own]["writers"] for own in names) for name in names}


def is_output(name: str, now: Signature | None, outputs: Outputs) -> bool:
    """Deleting an output is no change either."""
    return name in outputs and outputs[name]["is_sure"] and (not now or is_untouched(outputs[name]["left"], now))
