"""Which code a capture ran. Python says so as it starts and exits, and other programs are seen from outside."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpuledger.capture.injected.gpuledger_redirect import REVISION_VARIABLE
from gpuledger.capture.process.supervised import Outcome
from gpuledger.common.locations import PACKAGE


class Seen(NamedTuple):
    """Paths are absolute, with no links in them."""

    files: set[Path]  # modules, libraries and programs
    modules: set[tuple[str, Path]]  # by name, without the standard library's
    import_paths: set[Path]
    forks: set[int]
    pythons: set[int]
    unheard: set[int]  # Pythons that did not load our sitecustomize
    cut_short: set[int]  # those that did, and were stopped before they could list their modules


def seen_by_all(parts: Sequence[Seen]) -> Seen:
    return Seen(*(set().union(*sets) for sets in zip(*parts, strict=True)))


@contextmanager
def injecting(environment: Mapping[str, str], listens: bool = False) -> Iterator[dict[str, str]]:
    """An environment in which Python first runs our sitecustomize, if that has anything to do."""
    with tempfile.TemporaryDirectory(prefix="gpuledger-", dir=environment.get("GPULEDGER_SCRATCH")) as scratch:
        added = {"GPULEDGER_NOTES": f"{scratch}/notes"} if listens else {}
        if listens or REVISION_VARIABLE in environment:
            for name in ("sitecustomize.py", "gpuledger_redirect.py", "gpuledger_torch.py"):
                shutil.copy(PACKAGE / "capture" / "injected" / name, scratch)
            added["PYTHONPATH"] = os.pathsep.join(filter(None, (scratch, environment.get("PYTHONPATH"))))
        yield {**environment, **added}


def scratch_of(environment: Mapping[str, str]) -> Path:
    """The temporary folder that `injecting` made for this environment, and removes at its end."""
    return Path(environment["GPULEDGER_NOTES"]).parent


def what_was_seen(environment: Mapping[str, str], outcomes: Sequence[Outcome]) -> Seen:
    notes: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    with suppress(FileNotFoundError):
        fields = iter(os.fsdecode(Path(environment["GPULEDGER_NOTES"]).read_bytes()).split("\0"))
        for kind, subject, detail in zip(fields, fields, fields, strict=False):
            notes[kind].add((subject, detail))

    def pids(kind: str) -> set[int]:
        return {int(pid) for pid, _ in notes[kind]}

    modules = {(name, Path(file)) for name, file in notes["module"]}
    pythons = {pid for outcome in outcomes for pid in outcome.pythons} | pids("start")
    became_programs = {pid for outcome in outcomes for pid in outcome.started} | pythons
    return Seen(
        files={file for _, file in modules} | {Path(file) for outcome in outcomes for file in outcome.files},
        modules=modules,
        import_paths={Path(path) for path, _ in notes["path"]},
        forks=(pids("fork") - became_programs).union(*(outcome.forks for outcome in outcomes)),
        pythons=pythons,
        unheard=pythons - pids("start"),
        cut_short=pids("start") - pids("exit"),
    )
