"""Notes which files a Python process uses, and which children it starts, in `notes` beside this file.

A copy is put first on a workload's PYTHONPATH. It runs in any Python from 3.8 on, and must never break the program.
A note is three fields, each ended by a zero byte: its kind, a subject and a detail.
"""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MOST_DATA_FILES = 2000
_exit_at_once = os._exit
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_NOTES = os.path.join(_FOLDER, "notes")
_NEVER_OURS = (os.path.dirname(os.__file__) + "/", _FOLDER + "/", "/proc/", "/sys/", "/dev/")
_ROOTS = tuple(root.rstrip("/") + "/" for root in os.environ.get("GPULEDGER_PROJECT", "").split("\n"))
_seen: "set[tuple[str, str]]" = set()
_data_files = 0
_is_forking = False


def _note(kind: str, subject: object, detail: object = "") -> None:
    # Opened each time, since a program may close every descriptor. One write, so that processes do not mix.
    try:
        descriptor = os.open(_NOTES, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, os.fsencode(f"{kind}\0{subject}\0{detail}\0"))
        finally:
            os.close(descriptor)
    except OSError:
        pass


def _note_file(kind: str, name: "str | bytes | None") -> None:
    global _data_files
    if not name or (kind != "code" and _data_files > MOST_DATA_FILES):
        return
    path = os.path.abspath(os.fsdecode(name))
    if (kind, path) in _seen or path.startswith(_NEVER_OURS) or "-packages/" in path or "/__pycache__/" in path:
        return
    if kind != "code" and not path.startswith(_ROOTS) and not path.endswith(".py"):
        return
    _seen.add((kind, path))
    if kind != "wrote" and not os.path.exists(path):
        return
    _note(kind, path, "" if kind == "wrote" else os.stat(path).st_ctime_ns)
    _data_files += kind != "code"
    if kind != "code" and _data_files > MOST_DATA_FILES:
        _note("overflow", "")


def _on_open(path: "str | bytes | int", _: object, flags: int) -> None:
    if not isinstance(path, int):
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            _note_file("read", path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            _note_file("wrote", path)


def _on_fork() -> None:
    global _is_forking
    _is_forking = True


def _after_fork(is_child: bool) -> None:
    """`subprocess` can get here too, but its child becomes another program at once."""
    global _is_forking
    if _is_forking and is_child:
        _note("fork", os.getpid())
        if os.environ.get("GPULEDGER_TRACES_FORKS"):
            os._exit = _exit_after_marks  # type: ignore[assignment]
    _is_forking = False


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


def _on_exec(program: "str | bytes", *_: object) -> None:
    _note("exec", os.getpid())
    _on_spawn(program)


def _on_spawn(program: "str | bytes", *_: object) -> None:
    name = os.fsdecode(program)
    if ("spawn", name) not in _seen:
        _seen.add(("spawn", name))
        _note("spawn", os.path.abspath(name) if "/" in name else name)


_HANDLERS: "dict[str, Callable[..., object]]" = {
    "open": _on_open,
    "os.rename": lambda _, target, *rest: _note_file("wrote", target),
    "exec": lambda code: _note_file("code", code.co_filename),  # names the source even where a .pyc was read
    "import": lambda _, file, *rest: _note_file("code", file),  # only a compiled module has a file here
    "ctypes.dlopen": lambda name: _note_file("code", name),
    "os.fork": _on_fork,
    "os.forkpty": _on_fork,
    "os.exec": _on_exec,
    "os.posix_spawn": _on_spawn,
    "subprocess.Popen": _on_spawn,
    "os.system": lambda _: _on_spawn("sh"),
}


def _audit(event: str, arguments: "tuple[object, ...]") -> None:
    if event in _HANDLERS:
        try:  # noqa: SIM105 (importing contextlib would change what the program finds loaded)
            _HANDLERS[event](*arguments)
        except Exception:
            pass


def _start() -> None:
    if hasattr(sys, "addaudithook") and "GPULEDGER_PROJECT" in os.environ:
        _note("python", os.getpid())
        os.register_at_fork(after_in_child=lambda: _after_fork(True), after_in_parent=lambda: _after_fork(False))
        sys.addaudithook(_audit)
    if os.environ.get("GPULEDGER_REVISION"):
        __import__("gpuledger_redirect").install(*os.environ["GPULEDGER_REVISION"].split("\n"))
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
