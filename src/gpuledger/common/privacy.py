"""Keeps home folders and secrets out of files that are made to be committed."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuledger.common.formatting import printable

# Variables that change how CUDA work runs and cannot hold a secret.
PUBLIC_VARIABLES = (
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "PYTORCH_CUDA_ALLOC_CONF",
)
REDACTED = "<redacted>"
_SECRET_OPTION = re.compile(
    r"(?:.*[-_.])?(?:token|secret|passw(?:or)?d|credentials?|(?:api|access|secret|private)[-_]?key)", re.IGNORECASE
)
_ASSIGNMENT = re.compile(r"(?<![\w-])([A-Z][A-Z0-9_]+)=[^\s,]+")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")
_ANY_HOME = re.compile(r"(?<![\w.~/])/(?:home|Users)/[^/\s]+")


def own_home() -> str | None:
    home = os.path.expanduser("~").rstrip("/")  # noqa: PTH111 (Path.home raises for a user with no passwd entry)
    return home if home.startswith("/") else None


def without_own_home(text: str) -> str:
    home = own_home() if "/" in text else None
    return re.sub(rf"(?<![\w.~/]){re.escape(home)}(?![\w.-])", "~", text) if home and home in text else text


def public_text(text: str) -> str:
    """Paths become relative to the project, else to `~`."""
    project = str(Path.cwd())
    if project != "/":
        text = re.sub(rf"(?<![\w.~/]){re.escape(project)}(/|(?![\w.-]))", lambda match: "" if match[1] else ".", text)
    return _ANY_HOME.sub("~", without_own_home(text))


def public_arguments(arguments: Sequence[str]) -> list[str]:
    """A command line without home folders, values of secret-looking options, or inline environment values."""
    shown = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        option, equals, _ = argument.partition("=")
        if previous.startswith("-") and "=" not in previous and _SECRET_OPTION.fullmatch(previous):
            argument = REDACTED
        elif equals and _SECRET_OPTION.fullmatch(option):
            argument = f"{option}={REDACTED}"
        argument = _ASSIGNMENT.sub(lambda m: m[0] if m[1] in PUBLIC_VARIABLES else f"{m[1]}={REDACTED}", argument)
        shown.append(public_text(_URL_CREDENTIALS.sub(f"{REDACTED}@", argument)))
    return shown


def public_command(words: Sequence[str]) -> str:
    """One of our own commands, to be pasted into a shell."""
    public = [printable(public_text(word)) for word in words]
    return " ".join(f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word) for word in public)


def public_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: public_text(environment[name]) for name in PUBLIC_VARIABLES if name in environment}
