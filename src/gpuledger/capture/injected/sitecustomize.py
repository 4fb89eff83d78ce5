"""Notes a Python process's import path as it starts, its forks, and its modules as it exits; and adds a profiler.

A copy is put first on a workload's PYTHONPATH. It runs in any Python from 3.8 on, and must never break the program.
A note is three fields, each ended by a zero byte: its kind, a subject and a detail.
"""

import atexit
import os
import sys
import time

_exit_at_once = os._exit
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_NOTES = os.environ.get("GPULEDGER_NOTES", "")
_STANDARD = os.path.dirname(os.__file__)


def _note(*notes: "tuple[str, object, object]") -> None:
    text = "".join(f"{kind}\0{subject}\0{detail}\0" for kind, subject, detail in notes)
    try:  # in one write, so that processes do not mix
        with open(_NOTES, "ab", buffering=0) as file:
            file.write(os.fsencode(text))
    except OSError:
        pass


def _is_users(path: object) -> bool:
    if not isinstance(path, str) or not path or path.startswith(_FOLDER):
        return False
    return not path.startswith(_STANDARD) or "-packages" in path[len(_STANDARD) :]


def _at_exit() -> None:
    notes: list[tuple[str, object, object]] = [("exit", os.getpid(), "")]
    folders: dict[str, str] = {}
    for name, module in list(sys.modules.items()):
        # Not by its attributes, which would make a lazy module load.
        known = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
        # A script has lost its __file__ by now.
        file = known.get("__file__") or (name == "__main__" and getattr(known.get("__loader__"), "path", None))
        if isinstance(file, str) and _is_users(file) and os.path.isabs(file):
            folder, base = os.path.split(file)
            folders[folder] = folders.get(folder) or os.path.realpath(folder)
            notes.append(("module", name, os.path.join(folders[folder], base)))
    _note(*notes)


def _in_fork() -> None:
    if sys._getframe(1).f_globals.get("__name__") != "subprocess":  # its child becomes another program at once
        _note(("fork", os.getpid(), ""))
        if os.environ.get("GPULEDGER_TRACES_FORKS"):
            os._exit = _exit_after_marks  # type: ignore[assignment]


def _exit_after_marks(status: int) -> None:
    """nsys loses the last NVTX events of a process that ends with `os._exit`, as a forked child does.

    Waiting does not help, but later events do. Marks are in no figure.
    """
    try:
        mark = getattr(sys.modules.get("nvtx") or sys.modules.get("torch.cuda.nvtx"), "mark", None)
        for _ in range(3 if mark else 0):
            time.sleep(0.01)
            mark("gpuledger: exit")  # type: ignore[misc]
    finally:
        _exit_at_once(status)


def _start() -> None:
    if os.environ.get("GPULEDGER_REVISION"):
        __import__("gpuledger_redirect").install(*os.environ["GPULEDGER_REVISION"].split("\n"))
    if os.environ.get("GPULEDGER_TORCH"):
        __import__("gpuledger_torch").install()
    if _NOTES:
        _note(
            ("start", os.getpid(), ""), *(("path", os.path.realpath(path), "") for path in sys.path if _is_users(path))
        )
        os.register_at_fork(after_in_child=_in_fork)
        atexit.register(_at_exit)
    # The program's own sitecustomize, which this one hides.
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start()
