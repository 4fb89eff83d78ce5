"""The files that workloads wrote, as they left them. While a file is still so, it is no change to the project."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from gpuledger.capture.inputs.files import is_code, is_untouched, list_files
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
                name: Output(left=out["left"], is_sure=out["is_sure"], writers=out["writers"], is_made=out["is_made"])
                for name, out in stored["files"].items()
            }
    return {}


@contextmanager
def updating_outputs() -> Iterator[Outputs]:
    with locked(OUTPUTS.with_suffix(".lock")):
        yield (outputs := read_outputs())
        write_private_json(OUTPUTS, {"outputs_version": OUTPUTS_VERSION, "files": outputs})


def note_derived(paths: list[str]) -> None:
    """Counts files and folders that were made from results as outputs too, though no workload wrote them.

    Generated code stays an input, since a workload may run it without naming it.
    """
    listed = list_files([f"{path}/" if Path(path).is_dir() else path for path in paths], ()).files
    if files := {name: now for name, now in listed.items() if not is_code(name)}:
        with updating_outputs() as outputs:
            outputs |= {name: Output(left=now, is_sure=True, writers=[], is_made=False) for name, now in files.items()}


def made_by(workload: str) -> list[Path]:
    """The files that the workload made, and that nobody has written to since."""
    made = {name: out for name, out in read_outputs().items() if out["is_made"] and workload in out["writers"]}
    files = (name for name in made if name.endswith("/") or is_untouched(made[name]["left"], signature(Path(name))))
    return list(map(absolute, files))


def fed_to(workload: str, named: Collection[str], outputs: Outputs) -> set[str]:
    """The outputs that are this workload's input: those under a path that it names, and does not write to itself."""
    under = ([name for name in outputs if f"{name}/".startswith(f"{path}/")] for path in named)
    return {
        name for names in under if not any(workload in outputs[file]["writers"] for file in names) for name in names
    }


def is_output(name: str, now: Signature | None, outputs: Outputs) -> bool:
    """Whether the file is still as a workload left it, or has been deleted. Neither is a change to the project."""
    return name in outputs and outputs[name]["is_sure"] and (not now or is_untouched(outputs[name]["left"], now))
