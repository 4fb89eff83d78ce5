"""`gpuledger profile`: writes the config for one command, and runs the pipeline on it."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gpuledger.capture.git import listed_files, resolve_revision
from gpuledger.capture.inputs.sources import SCRIPT_SUFFIXES
from gpuledger.commands.run import run_pipeline
from gpuledger.common.errors import InputError
from gpuledger.common.files import ignore, scratch_folder
from gpuledger.common.privacy import public_words
from gpuledger.common.secrets import REDACTED
from gpuledger.config.gates import parse_gate
from gpuledger.config.load import DEFAULT_CONFIG, load_config, parse_config
from gpuledger.config.model import CONFIG_VERSION
from gpuledger.formats.filenames import RECORD
from gpuledger.pipeline.plan.pairing import comparison_name
from gpuledger.pipeline.publish.ownership import OwnedFolder

TIMEOUT_SECONDS = 86_400  # whoever waits at the terminal can press Ctrl-C
_HEADER = """\
# Written by `gpuledger profile`. To repeat it: `gpuledger run` in the folder above this one.
# It holds your whole command, so only you can read it, and git ignores it.
# Once you edit this file it is yours, and `gpuledger profile` will not replace it.
"""
_ANALYSIS_KEYS = {"nsys", "scopes", "thresholds", "categories", "peaks", "perfetto", "template"}


class Flags(NamedTuple):
    """Keys of the config, as the command line gives them."""

    workload: Mapping[str, Any]
    scopes: Mapping[str, Any]
    settings: Path | None  # a config to take more from


def profile_command(
    command: Sequence[str], out: Path, flags: Flags, against: str | None, fail_on: Sequence[str], wants_json: bool
) -> int:
    if fail_on and against is None:
        raise InputError("--fail-on needs something to compare with. Add `--against main`.")
    write_project(command, out, flags, against, fail_on)
    return run_pipeline(["--directory", str(out.resolve()), "--forceall"], wants_json=wants_json)


def write_project(
    command: Sequence[str], out: Path, flags: Flags, against: str | None = None, fail_on: Sequence[str] = ()
) -> None:
    workload, scopes, settings = flags
    here, project, name = Path.cwd(), out.resolve(), _name_of(command)
    config: dict[str, Any] = {"version": CONFIG_VERSION}
    config |= load_config(settings).model_dump(include=_ANALYSIS_KEYS, exclude_unset=True) if settings else {}
    config["scopes"] = {"find_iterations": True} | config.get("scopes", {}) | dict(scopes)

    def from_project(path: Path) -> str:
        """Relative where the project can move with the code."""
        return os.path.relpath(path, project) if project.is_relative_to(here) else str(path.absolute())

    entry = {
        "name": name,
        "command": list(command),
        "workdir": from_project(here),
        "timeout": TIMEOUT_SECONDS,
        **workload,
    }
    for section in (config, entry):
        section |= {"template": from_project(Path(section["template"]).expanduser())} if "template" in section else {}
    if missing := [path for path in entry.get("shared", ()) if not os.path.lexists(path)]:
        raise InputError(f"--shared names {missing[0]}, which does not exist. For a folder of output, make it first.")
    if "shared" in entry:
        entry["shared"] = [from_project(Path(path)) for path in entry["shared"]]
    config["workloads"] = [entry]
    if against is not None:
        resolve_revision(here, against)
        config["comparisons"] = [{"name": comparison_name(name, against), "workload": name, "against": against}]
        config["comparisons"][0] |= {"fail_on": [parse_gate(rule).rule for rule in fail_on]} if fail_on else {}
    parse_config(config, "the options")
    text = _HEADER + yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=1 << 20)
    words = [*command, *shlex.split(workload.get("build", ""))][1:]
    is_private = not workload.get("publish_command") and any(
        REDACTED in word for word in public_words(words, os.path.lexists)
    )
    _write_config(out / DEFAULT_CONFIG, text, is_private)


def parse_parameters(given: Sequence[str]) -> dict[str, list[str]]:
    parameters: dict[str, list[str]] = {}
    for name, has_values, values in (text.partition("=") for text in given):
        if not (has_values and values):
            raise InputError(f"--param takes NAME=V1,V2, as in batch=1,8,32, and not '{name}{has_values}'.")
        parameters.setdefault(name, []).extend(value.strip() for value in values.split(","))
    return parameters


def _name_of(command: Sequence[str]) -> str:
    """After the script or module, and not after its interpreter."""
    options = takewhile(lambda pair: pair[0].startswith("-"), pairwise(command[1:]))
    modules = (word for flag, word in options if flag == "-m" and "python" in command[0])
    files = (Path(word) for word in command if os.path.isfile(word))  # noqa: PTH113 (never raises)
    scripts = (file.stem for file in files if file.name.endswith(SCRIPT_SUFFIXES) and " " not in file.name)
    name = re.sub(
        r"[^A-Za-z0-9_-]+", "-", next(scripts, None) or next(modules, Path(command[0].partition("=")[0]).stem)
    ).strip("_-")[:50]
    return name if name and name.lower() not in ("comparisons", "raw") else "workload"


def _write_config(file: Path, text: str, is_private: bool) -> None:
    if os.path.lexists(file) and not OwnedFolder(file.parent).is_ours(file.name):
        raise InputError(
            f"{file}: was edited, or belongs to a project of its own. Use `gpuledger run` in {file.parents[1]}, "
            "or give `--out` another folder."
        )
    if is_private and listed_files(file.parent, "--", file.name):
        raise InputError(
            f"{file}: is tracked by git, and would now hold values that may be secrets. "
            f"Run `git rm --cached {shlex.quote(str(file))}`, or pass --publish-command."
        )
    with scratch_folder(file.parent) as built:
        ignore(file.parent, f"/{file.name}", f"/{file.stem}.yours*", f"/{RECORD}")
        (built / file.name).touch(0o600)
        (built / file.name).write_text(text, encoding="utf-8")
        OwnedFolder(file.parent).publish_beside(built)
    file.chmod(0o600)  # an unchanged file is not replaced
