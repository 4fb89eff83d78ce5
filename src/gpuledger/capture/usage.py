"""Learns which files a capture used. Python says so itself; for other programs there is only what can be seen.

Seen from outside are the files that the command names, and the programs and libraries that its processes load.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuledger.capture.environment import find_program, injecting
from gpuledger.capture.process import Outcome
from gpuledger.capture.sources import SCRIPT_SUFFIXES, hidden_sources
from gpuledger.capture.stamps import is_clutter, name_of, project_root
from gpuledger.common.digests import signature
from gpuledger.config.model import Workload

# What people write by hand. One that changes after it was read was edited, and is not the workload's output.
SOURCE_SUFFIXES = (
    *SCRIPT_SUFFIXES,
    *(".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".yaml", ".yml", ".toml", ".json", ".ini", ".cfg"),
)
LONGEST_SCRIPT = 1 << 18
_SYSTEM = ("/usr/bin/", "/usr/sbin/", "/usr/lib/", "/bin/", "/sbin/", "/lib/", "/etc/", "/proc/", "/sys/", "/run/")
_PYTHON = re.compile(r"(python|pypy)[\d.]*\w?")
# Libraries ask these about the machine as they are imported.
_READS_NO_PROJECT_FILE = {"uname", "ldconfig", "nvidia-smi", "lscpu", "file", "git", "hostname", "sleep"}


class Learned(NamedTuple):
    files: list[str]
    edited: list[str]  # after the workload had read them
    rewritten: list[str]  # read, and then written by the workload itself
    is_complete: bool  # whether all of it was Python, and so every module that it used is known
    forks: set[int]
    # Wherever they lie, by absolute path:
    code: set[Path]  # modules, libraries, programs and scripts
    inputs: set[Path]  # those, and all else that it read or was given and did not write
    has_unheard_python: bool  # one ran that did not load our sitecustomize


class Usage:
    """Make one before the workload starts, run it in `environment`, and ask `learned` afterwards."""

    def __init__(self, workload: Workload, environment: Mapping[str, str], scratch: Path, also: Sequence[Path]) -> None:
        """Files are watched in the project, and in the folders `also`."""
        self._root, self._folder = project_root(), scratch / "python"
        self._roots = [self._root, *also]
        self.environment = injecting(environment, self._folder) | {
            "GPULEDGER_PROJECT": "\n".join(map(str, self._roots))
        }

        commands = [command for command in (workload.command, workload.warmup, workload.load) if command]
        self._programs = [find_program(command[0], workload, environment) for command in commands]
        self._hidden = [file.absolute() for file in hidden_sources(workload)]
        named = self._named_in([word for command in commands for word in command], Path(workload.workdir).absolute())
        self._before = {file: signature(file) for file in (*named, *self._hidden, *filter(None, self._programs))}
        self._started = (self._folder / "sitecustomize.py").stat().st_ctime_ns

    def _named_in(self, texts: list[str], workdir: Path) -> set[Path]:
        """The files that these arguments name; and the programs and project files that their shell scripts name."""
        found, folders, arguments = set[Path](), [workdir], set(texts)
        while texts:
            text = texts.pop()
            folders += [workdir / name for name in re.findall(r"""\bcd\s+['"]?([^\s'";&|]+)""", text)]
            quoted = (words for _, words in re.findall(r"""(['"])([^'"\n]+)\1""", text))
            for word in {text, text.partition("=")[2], *quoted, *re.split(r"""[\s'"`;&|<>()=,]+""", text)}:
                for file in (Path(os.path.normpath(folder / word)) for folder in folders):
                    is_file = file not in found and os.path.isfile(file)  # noqa: PTH113 (never raises)
                    if is_file and (self._is_watched(file) or _is_program(file) or text in arguments):
                        found.add(file)
                        texts += shell_script(file)
        return found

    def learned(self, outcomes: Sequence[Outcome]) -> Learned:
        notes = self._notes()
        first_read = {Path(name): int(time) for kind in ("read", "code") for name, time in notes[kind].items()}
        spawned = {Path(name) for name in notes["spawn"]}
        programs = {Path(name) for outcome in outcomes for name in outcome.programs}
        loaded = {Path(name) for outcome in outcomes for name in outcome.files}
        candidates = {*first_read, *self._before, *(file for file in spawned if file.is_absolute())}
        candidates |= {file for file in loaded if self._is_watched(file)}

        files, edited, rewritten = [], [], []
        for file in candidates:
            now, name = signature(file), name_of(file, self._root)
            if not (now and name and file.is_file() and (file in self._hidden or self._is_users(file))):
                continue
            if str(file) in notes["wrote"] and now[-1] >= self._started:
                rewritten += [name] * (first_read.get(file, self._started) < self._started)
                continue
            if file in first_read:
                is_edited = first_read[file] != now[-1] and file.name.endswith(SOURCE_SUFFIXES)
            else:
                is_edited = self._before.get(file, now) not in (now, None) and file.name.endswith(SCRIPT_SUFFIXES)
            is_new = self._before[file] != now if file in self._before else now[-1] > self._started
            edited += [name] * is_edited
            # Anything else that was written meanwhile is the workload's own output.
            files += [name] * (is_edited or not is_new or file.suffix == ".py")
        others = {file.name for file in (*spawned, *programs) if not _PYTHON.fullmatch(file.name)}
        is_all_python = all(map(_is_python, self._programs)) and others <= _READS_NO_PROJECT_FILE
        pythons = {pid for outcome in outcomes for pid in outcome.pythons}
        unheard = pythons - set(map(int, notes["python"])) or (
            not notes["python"] and all(map(_is_python, self._programs))
        )
        is_complete = is_all_python and not unheard and not notes["overflow"]
        forks = set(map(int, notes["fork"].keys() - notes["exec"].keys()))
        named = {file for file, seen in self._before.items() if seen == signature(file)} - set(self._hidden)
        code = {*map(Path, notes["code"]), *loaded, *(file for file in spawned if file.is_absolute())}
        code |= set(filter(_is_program, named))
        inputs = code | {file for file in (*first_read, *named) if str(file) not in notes["wrote"]}
        return Learned(
            sorted(files), sorted(edited), sorted(rewritten), is_complete, forks, code, inputs, bool(unheard)
        )

    def _is_watched(self, file: Path) -> bool:
        return any(map(file.is_relative_to, self._roots))

    def _is_users(self, file: Path) -> bool:
        """Code outside the project counts too, as in an editable install; but not the system's, or a cache's."""
        if is_clutter(file) or file.is_relative_to(self._folder):
            return False
        is_cached = any(part.startswith((".", "torchinductor")) for part in file.parts)
        is_named = file in self._programs
        return self._is_watched(file) or not (str(file).startswith(_SYSTEM) or (is_cached and not is_named))

    def _notes(self) -> defaultdict[str, dict[str, str]]:
        """By kind and subject, the first detail that was noted."""
        notes: defaultdict[str, dict[str, str]] = defaultdict(dict)
        with suppress(FileNotFoundError):
            fields: Iterator[str] = iter(os.fsdecode((self._folder / "notes").read_bytes()).split("\0"))
            for kind, subject, detail in zip(fields, fields, fields, strict=False):
                notes[kind].setdefault(subject, detail)
        return notes


def head_of(file: Path, size: int) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(size)
    except OSError:
        return b""


def _is_program(file: Path) -> bool:
    return not str(file).startswith(_SYSTEM) and (os.access(file, os.X_OK) or file.name.endswith(SCRIPT_SUFFIXES))


def _is_python(program: Path | None) -> bool:
    return bool(program and (_PYTHON.fullmatch(program.name) or re.match(rb"#![^\n]*python", head_of(program, 256))))


def shell_script(file: Path) -> list[str]:
    """Its lines, without comments; none if it is another kind of file."""
    if file.suffix != ".sh" and not re.match(rb"#![^\n]*sh\b", head_of(file, 256)):
        return []
    return [re.sub(r"(?m)(^|\s)#.*", "", os.fsdecode(head_of(file, LONGEST_SCRIPT)).replace("\0", ""))]
