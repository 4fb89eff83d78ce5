"""What capturing needs of a profiler: its command and its files.

The rest is the same for every profiler: the environment, GPUs, time limits, ranks, servers, revisions and the cache.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from gpuledger.capture.process.supervised import Outcome
from gpuledger.config.model import Config, Workload
from gpuledger.formats.analysis import ResultWarning


class Command(NamedTuple):
    argv: list[str]
    environment: Mapping[str, str]
    under_nsys: bool = False  # the supervisor then tells nsys's own processes from the workload's


class ServerCommands(NamedTuple):
    """A server starts untraced, and is captured only while its load runs."""

    server: Command
    start: list[str]
    stop: list[str]


class Profiler(Protocol):
    """One profiler, set up for one capture. It must be a dataclass of plain values, since ranks get it as JSON."""

    @property
    def program(self) -> str: ...

    @classmethod
    def for_capture(cls, workload: Workload, config: Config, environment: Mapping[str, str], backtraces: bool) -> Self:
        """Finds the tool and chooses its options. `backtraces` is set for the further run, whose times do not count."""

    def for_other_ranks(self) -> Self:
        """This profiler without the options that only one process on a GPU can have."""

    def provenance(self) -> dict[str, Any]:
        """Its version and options, fit to publish."""

    def command(self, argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> Command:
        """Runs `argv`, and leaves the reports in `folder` under names that begin with `trace`."""

    def server_commands(self, argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> ServerCommands: ...

    def checked(self, outcome: Outcome, workload: Workload, log: Path, subject: str) -> Outcome:
        """Raises RunError if the command failed. A workload that the profiler stopped has not failed."""

    def cause_in(self, output: str) -> str | None:
        """The cause and remedy of a failure, if the profiler's output shows a known one."""

    def reports(self, folder: Path, log: Path) -> list[Path]:
        """In the order of their capture. Raises RunError, with the likely cause, if there is none."""

    def warnings(self, outcomes: Sequence[Outcome], forks: set[int]) -> Iterable[ResultWarning]:
        """About what the reports may lack."""

    def is_timed_window(self, outcome: Outcome) -> bool:
        """Whether a clock, and not the workload, decided where the capture began or ended."""
