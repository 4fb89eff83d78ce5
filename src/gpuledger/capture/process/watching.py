"""Watches a workload's processes from outside: what they run, whether they fork, and whether they are still working."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from gpuledger.capture.process import confinement

PF_FORKNOEXEC = 0x40  # in /proc/PID/stat: it has forked, and has not become another program
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "busybox"}
# Every child is a fork for a moment, on its way to being another program.
SHORTEST_FORK_SECONDS = 0.1
ACTIVITY_SECONDS, BUSY_SHARE = 1, 0.2
_PROFILED_LIBRARY = re.compile(r"libcuda\.|libcudart|nvtx|libnvToolsExt")


def _mapped_code(pid: int) -> set[str]:
    lines = Path(f"/proc/{pid}/maps").read_text(errors="surrogateescape").splitlines()
    return {line[line.index("/") :] for line in lines if "/" in line and "x" in line.split(maxsplit=2)[1]}


def _has_driver(code: set[str]) -> bool:
    return any("/libcuda.so" in file for file in code)


@dataclass(eq=False)
class Watched:
    process: psutil.Process
    first_seen: float
    last_seen: float
    program: str = ""
    is_fork: bool = False
    is_profiled: bool = False  # it has loaded CUDA or NVTX
    has_driver: bool | None = None  # None until its libraries have been read
    loaded_driver_itself: bool = False  # as a fork, and not by way of its parent
    maps_due: float = 0
    cpu_seconds: float = 0
    wakeups: int = 0


@dataclass
class Watcher:
    """Watches this process's descendants. Under nsys, only those below `nsys-launcher` are the workload's."""

    under_nsys: bool
    seen: dict[psutil.Process, Watched] = field(default_factory=dict)
    alive: list[Watched] = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # programs and shared libraries
    _activity_at: float = 0

    def look(self) -> None:
        now, self.alive = time.monotonic(), []
        for process in self._workload():
            with suppress(psutil.Error, OSError):
                state, *_, flags = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[:7]
                if state != b"Z" or process.num_threads() > 1:
                    watched = self.seen.setdefault(process, Watched(process, now, now))
                    is_fork = bool(int(flags) & PF_FORKNOEXEC)
                    if watched.is_fork and not is_fork:  # the libraries seen so far were its parent's
                        watched.is_profiled, watched.maps_due = False, 0
                    watched.last_seen, watched.is_fork = now, is_fork
                    self.alive.append(watched)
                    self._read_program(watched, now)

    def _workload(self) -> list[psutil.Process]:
        """The workload's processes, in the order in which they started."""
        parents: dict[int, int] = {}
        launchers, found = set(), []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                name, parents[process.pid] = process.name(), process.ppid()
                if self.under_nsys and name == "nsys-launcher":
                    launchers.add(process.pid)
                elif not (self.under_nsys and name == "nsys-tee"):
                    found.append(process)

        def is_launched(pid: int) -> bool:
            return pid in launchers or (pid in parents and is_launched(parents[pid]))

        launched = [process for process in found if not self.under_nsys or is_launched(process.pid)]
        return sorted(launched, key=lambda process: (process.create_time(), process.pid))

    def _read_program(self, watched: Watched, now: float) -> None:
        program = str(Path(f"/proc/{watched.process.pid}/exe").readlink())
        is_new = program != watched.program
        if is_new and confinement.__file__ in watched.process.cmdline()[2:3]:
            return  # ours, and about to become the workload
        if not is_new and now < watched.maps_due:
            return
        # Ever more rarely, since reading the list holds up the process's own allocations.
        watched.program, watched.maps_due = program, now + (now - watched.first_seen) / 10
        code = _mapped_code(watched.process.pid)
        if watched.is_fork and _has_driver(code) and not watched.has_driver:
            inherits = watched.has_driver is None and _has_driver(_mapped_code(watched.process.ppid()))
            watched.loaded_driver_itself = not inherits
        watched.has_driver = _has_driver(code)
        watched.is_profiled |= any(_PROFILED_LIBRARY.search("/".join(file.split("/")[-3:])) for file in code)
        self.files |= code

    @property
    def first_has_ended(self) -> bool:
        return bool(self.seen) and next(iter(self.seen.values())) not in self.alive

    @property
    def work_is_done(self) -> bool:
        """Whether a process that used CUDA or NVTX has ended. What is left is then likelier a helper than a worker."""
        return any(watched.is_profiled for watched in self.seen.values() if watched not in self.alive)

    @property
    def may_be_workers(self) -> bool:
        return not self.work_is_done or any(watched.is_profiled for watched in self.alive)

    def is_working(self) -> bool:
        """Whether, since the last call, a process has done what a worker does. A helper sleeps, or uses no GPU."""
        now, is_working, is_done = time.monotonic(), False, self.work_is_done
        elapsed, self._activity_at = now - self._activity_at, now
        for watched in self.alive:
            watched.maps_due = 0
            with suppress(psutil.Error):
                cpu, wakeups = sum(watched.process.cpu_times()[:2]), watched.process.num_ctx_switches().voluntary
                is_busy, has_woken = cpu - watched.cpu_seconds > BUSY_SHARE * elapsed, wakeups > watched.wakeups
                watched.cpu_seconds, watched.wakeups = cpu, wakeups
                is_working |= (
                    (is_busy or (has_woken and not is_done)) if watched.is_profiled else is_busy and not is_done
                )
        return is_working

    def forks_with_cuda(self) -> list[int]:
        """A data loader's workers are not among them: those have only what their parent had loaded."""
        return [child.process.pid for child in self.seen.values() if child.is_fork and child.loaded_driver_itself]

    def started(self) -> list[int]:
        """The pids of the programs that were started, as against forked."""
        return [watched.process.pid for watched in self.seen.values() if not watched.is_fork]

    def forks(self) -> list[int]:
        """The pids of the children that forked and stayed the same program. A shell's subshells do no GPU work."""
        return [
            watched.process.pid
            for watched in self.seen.values()
            if watched.is_fork
            and watched.last_seen - watched.first_seen >= SHORTEST_FORK_SECONDS
            and Path(watched.program).name not in SHELLS
        ]

    def pythons(self) -> list[int]:
        """The pids of the Python interpreters that were started, as against forked."""
        return [
            watched.process.pid
            for watched in self.seen.values()
            if not watched.is_fork and Path(watched.program).name.startswith("python")
        ]
