"""Reads from a launcher's own arguments how many processes it starts."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

_MPI = re.compile(r"(mpirun|mpiexec|orterun|prterun|srun)(\.\w+)?")
_TASKS = ("-n", "-np", "--np", "--n", "--ntasks")
_TASKS_A_NODE = ("--ntasks-per-node", "-npernode", "--npernode", "-ppn")
_TORCHRUN = ("torchrun", "torch.distributed.run")


def _number(words: Sequence[str], *options: str) -> int | None:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        for option in options:
            attached = re.fullmatch(rf"{option}{'=?' if len(option) == 2 else '='}([0-9]+)", word)
            if attached or word == option:
                value = attached[1] if attached else following
                return int(value) if re.fullmatch("[0-9]{1,7}", value) else None
    return None


def _torchrun_at(words: Sequence[str]) -> int | None:
    return next((at for at, word in enumerate(words) if PurePosixPath(word).name in _TORCHRUN), None)


def is_mpi(words: Sequence[str]) -> bool:
    """Whether they start with a program that needs a slot, or a task, for each process."""
    return bool(words and _MPI.fullmatch(PurePosixPath(words[0]).name))


def task_count(words: Sequence[str], nodes: int | None = None) -> int | None:
    """Of mpirun or srun. `nodes` are those of the allocation."""
    if not is_mpi(words):
        return None
    own = words[: _torchrun_at(words)]
    nodes = _number(own, "--nodes", *["-N"] * words[0].endswith("srun")) or nodes
    a_node = _number(own, *_TASKS_A_NODE) or (1 if len(own) < len(words) else None)  # torchrun starts the rest
    return _number(own, *_TASKS) or (a_node and nodes and a_node * nodes)


def rank_count(
    launcher: Sequence[str], nodes: int | None, tasks: int | None, variables: Mapping[str, str] | None = None
) -> int | None:
    """`nodes` and `tasks` are those of the allocation, which a launcher fills unless it is told otherwise."""
    if (at := _torchrun_at(launcher)) is None:
        return task_count(launcher, nodes) or tasks
    # As in `env NAME=VALUE torchrun`, or `mpirun -x NAME=VALUE torchrun`.
    assigned = dict(variables or {}) | dict(re.findall(r"\b(PET_\w+)=([^\s,]*)", " ".join(launcher[:at])))
    node_count, a_node = (_torchrun_count(launcher[at:], assigned, name) for name in ("nnodes", "nproc_per_node"))
    return node_count and a_node and node_count * a_node


def _torchrun_count(words: Sequence[str], variables: Mapping[str, str], name: str) -> int | None:
    """As argparse reads it: an option can be abbreviated, the last one counts, and the default is a variable's."""
    value = variables.get(f"PET_{name.upper()}", "1")
    for word, following in zip(words, [*words[1:], ""], strict=True):
        option, is_attached, attached = word.partition("=")
        if len(option) > len("--n") and f"__{name}".startswith(option.replace("-", "_")):
            value = attached if is_attached else following
    fixed = re.fullmatch(r"([0-9]{1,7})(:\1)?", value)  # an elastic range, as in 1:4, is no count
    return int(fixed[1]) if fixed else None


def why_not_launchable(launcher: Sequence[str], command: Sequence[str]) -> str | None:
    if launcher and (is_mpi(command) or _torchrun_at(command[:3]) is not None):
        return "`command` starts a launcher too. Move all of that to `launcher`, and leave what one rank runs."
    if _torchrun_at(launcher) is not None and command and re.fullmatch(r"[^/]*\.py|-m", command[0]):
        return f"`command` starts with its program, also under torchrun. Write [python, {command[0]}, ...]."
    return None


def for_any_program(launcher: Sequence[str]) -> list[str]:
    """By itself, torchrun takes what follows for a Python script."""
    needs_flag = _torchrun_at(launcher) is not None and not {"--no-python", "--no_python"}.intersection(launcher)
    return [*launcher, *["--no-python"] * needs_flag]
