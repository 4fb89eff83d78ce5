"""Has the kernel keep a process, and all that it starts, from writing to the user's files.

Rules give paths an `Access`, and the deepest rule around a file decides. With no rule, a file can only be read.
Landlock enforces them where it can, and else read-only mounts in a user namespace. Neither needs privileges.
This file is also a program, `confinement.py COMMAND...`, and so imports only the standard library.
"""

import ctypes
import errno
import json
import os
import re
import signal
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cache, partial
from pathlib import Path

RULES_VARIABLE = "GPULEDGER_CONFINED"  # names the file of rules, so that they reach ranks on other machines too

_libc = ctypes.CDLL(None, use_errno=True)
# From linux/landlock.h. Before its third version, Landlock lets any file be truncated.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _OLDEST_LANDLOCK = 444, 445, 446, 3
_READ_FILE, _WRITE_FILE, _CHANGE_FOLDER = 1 << 2, 1 << 1 | 1 << 14, (1 << 14) - (1 << 4)
_PR_SET_NO_NEW_PRIVS, _CLONE_NEWNS, _CLONE_NEWUSER = 38, 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC = 1, 32, 4096, 16384
_LOCKED_FLAGS = {"nosuid": 2, "nodev": 4, "noexec": 8}  # a remount must repeat those that are set


class Access(IntEnum):
    NONE = 0  # for files only
    READ = 1
    WRITE = 2


Rules = Mapping[Path, Access]


def write_rules(file: Path, rules: Rules) -> None:
    file.write_text(json.dumps({os.path.realpath(path): access for path, access in rules.items()}))


def confining(environment: Mapping[str, str], runs_nsys: bool = False) -> Callable[[], None] | None:
    """The `preexec_fn` for a program with this environment, if it needs one."""
    rules = _rules_to_apply(environment)
    if rules is None or (runs_nsys and _would_stop_nsys(rules)):
        return None
    return partial(_by_landlock if has_landlock() else _by_mounts, rules)


def inside_nsys(argv: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """The command for nsys to start. Where nsys cannot be confined along with it, it confines itself."""
    rules = _rules_to_apply(environment)
    return [sys.executable, "-IS", __file__, *argv] if rules and _would_stop_nsys(rules) else list(argv)


def _rules_to_apply(environment: Mapping[str, str]) -> Rules | None:
    if RULES_VARIABLE not in environment:
        return None
    try:
        with Path(environment[RULES_VARIABLE]).open("r+") as opened:
            return {Path(path): Access(access) for path, access in json.load(opened).items()}
    except OSError as error:
        # We are a rank under a confined launcher. Ranks that were confined apart could not read each other's memory.
        if error.errno in (errno.EACCES, errno.EROFS):
            return None
        raise


def _would_stop_nsys(rules: Rules) -> bool:
    """nsys makes files in /tmp whatever TMPDIR says, and Landlock cannot allow that and protect a project there."""
    protected = (path for path, access in rules.items() if access != Access.WRITE)
    return has_landlock() and any(path.is_relative_to(Path("/tmp").resolve()) for path in protected)


@cache
def has_landlock() -> bool:
    return bool(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1) >= _OLDEST_LANDLOCK)


@cache
def can_confine() -> bool:
    try:
        return has_landlock() or not subprocess.call(["/bin/sh", "-c", ":"], preexec_fn=partial(_by_mounts, {}))
    except subprocess.SubprocessError:
        return False


def can_hide(folder: Path) -> bool:
    """Whether `Access.NONE` can be had in it. Landlock can only allow, so all that lies around it must be listable."""
    automatic = {point for point, _, kind in _mounts() if kind == "autofs"}
    is_listable = all(os.access(path, os.R_OK) and path not in automatic for path in folder.parents)
    return can_confine() and (is_listable or not has_landlock())


def _access_to(path: Path, rules: Rules) -> Access:
    return next((rules[around] for around in (path, *path.parents) if around in rules), Access.READ)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _by_landlock(rules: Rules) -> None:
    reading = _READ_FILE * (Access.NONE in rules.values())
    handled = struct.pack("Q", reading | _WRITE_FILE | _CHANGE_FOLDER)
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    grants = [(path, Access.READ) for path in _whole_trees(rules, Access.READ)] if reading else []
    for path, access in grants + [(path, Access.WRITE) for path in _whole_trees(rules, Access.WRITE)]:
        with suppress(OSError):  # what is gone, or out of this user's reach, stays closed
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            is_folder = path.is_dir() and not path.is_symlink()
            rights = _WRITE_FILE | _CHANGE_FOLDER * is_folder if access == Access.WRITE else reading
            _libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))


def _whole_trees(rules: Rules, access: Access) -> Iterator[Path]:
    """Landlock grants a folder with all that is in it. So one that holds a stricter rule is granted entry by entry."""
    divided = {folder for path, granted in rules.items() if granted < access for folder in path.parents}
    candidates = {Path("/"), *rules}
    for folder in divided:
        with suppress(OSError):
            candidates.update(folder.iterdir() if _access_to(folder, rules) >= access else ())
    return (path for path in candidates - divided if _access_to(path, rules) >= access)


def _by_mounts(rules: Rules) -> None:
    user, group, folder = os.geteuid(), os.getegid(), Path.cwd()
    _checked(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    for path in sorted(filter(Path.exists, rules)):
        source = Path(os.devnull) if rules[path] == Access.NONE else path
        _checked(_libc.mount(bytes(source), bytes(path), None, _MS_BIND | _MS_REC, None))
    for point, options in {point: options for point, options, _ in _mounts()}.items():
        if (access := _access_to(point, rules)) != Access.WRITE:
            # Where devices are off, nobody can open the /dev/null that covers a file.
            kept = sum(_LOCKED_FLAGS.get(name, 0) for name in {*options, "nodev" * (access == Access.NONE)})
            result = _libc.mount(None, bytes(point), None, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | kept, None)
            if ctypes.get_errno() not in (errno.EACCES, errno.ENOENT, errno.EINVAL):  # out of reach, or covered
                _checked(result)
    os.chdir(folder)  # or it would stay on the mount that lies beneath


def _mounts() -> Iterator[tuple[Path, list[str], str]]:
    """Each mount point, with its options and its kind of file system."""
    for fields in map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines()):
        point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), fields[4])
        yield Path(os.fsdecode(point)), fields[5].decode().split(","), fields[fields.index(b"-") + 1].decode()


if __name__ == "__main__":
    if confine := confining(os.environ):
        confine()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[1], sys.argv[1:])
