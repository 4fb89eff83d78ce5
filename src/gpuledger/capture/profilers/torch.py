"""The PyTorch profiler as a `Profiler`. injected/gpuledger_torch.py starts it inside the workload."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gpuledger.capture.injected.gpuledger_torch import ORDER_VARIABLE
from gpuledger.capture.process.supervised import Outcome, check_outcome, log_tail
from gpuledger.capture.profilers.interface import Command, ServerCommands
from gpuledger.common.errors import RunError
from gpuledger.common.formatting import counted
from gpuledger.config.model import Config, Steps, Workload
from gpuledger.formats.analysis import ResultWarning

_TOO_FEW = re.compile(r"The program ended after (\d+) steps?, so none was recorded")
_TWO_PROFILERS = re.compile(r"Profiler is already enabled|Can't disable Kineto profiler|MULTIPLE_SUBSCRIBERS")


@dataclass(frozen=True)
class Torch:
    steps: dict[str, Any]
    details: bool  # shapes, stacks and memory, which slow the host
    program: str = ""

    @classmethod
    def for_capture(cls, workload: Workload, config: Config, environment: Mapping[str, str], backtraces: bool) -> Self:
        return cls(workload.steps.model_dump(), backtraces)

    def for_other_ranks(self) -> Self:
        return self

    def provenance(self) -> dict[str, Any]:
        return {"nsys_version": None, "nsys_flags": None}

    def command(self, argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> Command:
        order = self.steps | {"details": self.details, "folder": str(folder.absolute())}
        return Command(list(argv), {**environment, ORDER_VARIABLE: json.dumps(order)})

    def server_commands(self, argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> ServerCommands:
        raise RunError("The PyTorch profiler cannot capture a server during its `load`. Use nsys.")

    def checked(self, outcome: Outcome, workload: Workload, log: Path, subject: str) -> Outcome:
        check_outcome(outcome, workload.longest_run, log, subject, workload.exit_codes)
        return outcome

    def cause_in(self, output: str) -> str | None:
        if not _TWO_PROFILERS.search(output):
            return None
        return "Another profiler ran in the program. Turn that off, or give its trace to `gpuledger analyze`."

    def reports(self, folder: Path, log: Path) -> list[Path]:
        """One for each process that took steps, by rank."""
        notes = (folder / "notes").read_text().splitlines() if (folder / "notes").is_file() else []
        (folder / "notes").unlink(missing_ok=True)
        if "failed" in notes or any(folder.glob("*.partial")):
            raise RunError(
                "The PyTorch profiler failed. It needs torch 2.0 or newer, and room on the disk.", log_tail(log)
            )
        if written := sorted(folder.glob("trace.*.json")):
            names = ["trace.json", *(f"trace.{number}.json" for number in range(2, len(written) + 1))]
            return [file.rename(folder / name) for file, name in zip(written, names, strict=False)]
        if not notes:
            raise RunError(
                "The program did not import torch, or its Python ignores PYTHONPATH, as with -I or in a container. "
                "Use nsys, or record with torch.profiler and give the trace to `gpuledger analyze`.",
                log_tail(log),
            )
        steps = max((int(note.split()[1]) for note in notes if note.startswith("steps ")), default=0)
        raise RunError(
            f"The program ended after {counted(steps, 'step')}, so none was recorded. Lower `steps: {{skip: N}}` "
            "(--skip-steps), or record all of it with `steps: {of: program}` (--steps-of program)."
        )

    def warnings(self, outcomes: Sequence[Outcome], forks: set[int]) -> Iterable[ResultWarning]:
        if self.steps["of"] == "program":
            message = "The whole program was recorded from its import of torch, with no steps and no warm-up left out."
            yield ResultWarning(code="no_steps", message=message)

    def is_timed_window(self, outcome: Outcome) -> bool:
        return False


def steps_for_a_short_program(failure: RunError, steps: Steps) -> Steps | None:
    """What to try next if the program ended within the default warm-up; None for any other failure."""
    if not (found := _TOO_FEW.match(failure.reason)) or steps.model_fields_set & {"skip", "of"}:
        return None
    return steps.model_copy(update={"skip": int(found[1]) // 2} if int(found[1]) >= 2 else {"of": "program"})
