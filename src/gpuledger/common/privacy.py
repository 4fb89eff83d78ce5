"""Keeps home folders and secrets out of files that are made to be committed."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from gpuledger.common.formatting import printable
from gpuledger.common.secrets import REDACTED, is_secret_name, name_without_secrets, without_secrets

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
# A run of more than twelve digits is likelier an account or a key than a size.
_NUMBER = r"[-+]?(\d[\d_]{0,11}(\.\d{0,12})?|\.\d{1,12})(e[-+]?\d{1,3})?"
_NUMBER_OR_BOOLEAN = re.compile(rf"|{_NUMBER}(,{_NUMBER})*|true|false|yes|no|on|off", re.IGNORECASE | re.ASCII)
_OPTION = re.compile(r"--?|-[A-Za-z]|-[a-z]{2}|--[A-Za-z][\w.-]{0,60}", re.ASCII)
# What may stand before an absolute path: nothing that is part of a name, a short option as in `-I/usr`, or `file://`.
_PATH_START = r"(?P<lead>(?<![\w.~/-])(?:-[A-Za-z]+|file://)?)"
_USER = r"""[^/\\\s:;,'"()<>\[\]]+"""
# `GET /home/feed` and `GET /home/cart` are two routes of a server, and no folders.
_NOT_A_ROUTE = "".join(f"(?<!{method} )" for method in ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"))
_ANY_HOME = re.compile(
    rf"{_NOT_A_ROUTE}{_PATH_START}(?:(?:/[\w.-]+){{0,3}}?/(?:homes?\d*|Users)/{_USER}|[A-Z]:[\\/]+Users[\\/]+{_USER})"
)


def own_home() -> str | None:
    home = os.path.expanduser("~").rstrip("/")  # noqa: PTH111 (Path.home raises for a user with no passwd entry)
    return home if home.startswith("/") else None


def without_homes(text: str) -> str:
    """This user's home folder, and whatever looks like anyone's, becomes `~`."""
    if "/" not in text and "\\" not in text:
        return text
    if (home := own_home()) and home in text:
        text = re.sub(rf"{_PATH_START}{re.escape(home)}(?![\w.-])", r"\g<lead>~", text)
    return _ANY_HOME.sub(r"\g<lead>~", text)


def public_name(name: str) -> str:
    """Of a range."""
    return without_homes(name_without_secrets(name))


def public_text(text: str) -> str:
    """Paths become relative to the project, else to `~`."""
    project = str(Path.cwd())
    if project != "/":
        inside = rf"{_PATH_START}{re.escape(project)}(?P<slash>/|(?![\w.-]))"
        text = re.sub(inside, lambda match: match["lead"] + ("" if match["slash"] else "."), text)
    return without_homes(text)


def public_message(text: str) -> str:
    return public_text(without_secrets(text, PUBLIC_VARIABLES))


def public_word(word: str, is_harmless: Callable[[str], bool] = lambda value: False) -> str:
    """One word of a user's command. An option's name stays, and a value only if it is known to be harmless."""

    def is_public(value: str) -> bool:
        return bool(_NUMBER_OR_BOOLEAN.fullmatch(value)) or is_harmless(value)

    name, equals, value = word.partition("=")
    if is_public(word) or _OPTION.fullmatch(word):
        return public_text(word)
    if equals and _OPTION.fullmatch(name):
        return f"{name}={public_text(value) if is_public(value) else REDACTED}"
    if equals and value and re.fullmatch(r"\+*[A-Za-z_][\w.]{0,60}", name) and is_public(value):  # as in lr=3
        return f"{name}={public_text(value)}"
    if re.match("-[A-Za-z]", word):  # as in -j8 and -pPASSWORD
        return word[:2] + (public_text(word[2:]) if is_public(word[2:]) else REDACTED)
    return REDACTED


def public_words(words: Sequence[str], is_harmless: Callable[[str], bool]) -> list[str]:
    """A command's arguments. A PIN is a number too, so a number is no longer harmless after a name that says so."""
    public = []
    for before, word in pairwise(["", *words]):
        name, equals, value = word.rpartition("=")
        is_named_so = is_secret_name(name if equals else before * bool(_OPTION.fullmatch(before)))
        is_pin = is_named_so and value.isdigit() and not is_harmless(value)
        public.append(public_word(f"{name}{equals}{REDACTED}" if is_pin else word, is_harmless))
    return public


def public_command(words: Sequence[str]) -> str:
    """One of our own commands, to be pasted into a shell."""
    public = [printable(public_text(word)) for word in words]
    return " ".join(f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word) for word in public)


def public_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: public_text(environment[name]) for name in PUBLIC_VARIABLES if name in environment}
