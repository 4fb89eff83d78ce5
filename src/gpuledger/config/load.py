"""Reads YAML into a validated Config, with errors that name the file, the key and the remedy."""

import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from gpuledger.common.errors import InputError, did_you_mean
from gpuledger.common.files import read_text
from gpuledger.common.locations import CUDA_TARGETS
from gpuledger.config.analysis import Settings
from gpuledger.config.model import Config, Workload
from gpuledger.config.sweeps import FILLED_KEYS, Values, count_items, filled

DEFAULT_CONFIG = Path("config/config.yaml")
Model = TypeVar("Model", bound=BaseModel)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the model to convert, so that `no`, `010` and `1.10` stay as written."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_yaml(path: Path) -> dict[str, Any]:
    # Text copied from a web page has no-break spaces in its indentation and after its keys.
    text = re.sub(r"(?m)^[\s-]*(?:\w+:\s)?", lambda start: start[0].replace("\u00a0", " "), read_text(path))
    # YAML forbids tabs as indentation, and PyYAML also trips over them after a key and at the end of a line.
    spaced = re.sub(r"(?m)^[ \t]*(?:-\t)?", lambda indent: indent[0].expandtabs(2), text)
    spaced = re.sub(r"(?m)(?<=^)([ -]*\w+:)\t+|[ \t]+$", lambda match: f"{match[1]} " if match[1] else "", spaced)
    try:
        data = yaml.load(spaced, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if "escape" in str(error.problem):
            remedy = "Put regular expressions in single quotes."
        elif "\t" in text:
            remedy = "The file has tabs, which YAML does not allow: use spaces."
        else:
            remedy = "Check the indentation, and quote text that holds ': ', '#' or brackets."
        raise InputError(f"{path}{line}: {error.problem}. {remedy}") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path}: is not a YAML text file. `gpuledger init` writes an example.") from None
    if data is not None and not isinstance(data, dict):
        raise InputError(f"{path}: must hold keys such as `workloads:`. `gpuledger init` writes an example.")
    return data or {}


def validated(model: type[Model], data: Mapping[str, Any], origin: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError("\n".join(f"{origin}: {_explain(problem)}" for problem in error.errors()[:5])) from None


def _explain(problem: Mapping[str, Any]) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "model_type":
        message = "must be a mapping of keys to values, such as {name: ...}"
    elif problem["type"] == "list_type":
        message = "must be a list: start each entry with '- '"
    elif problem["type"] == "string_type" and isinstance(problem["input"], dict) and len(problem["input"]) == 1:
        message = f"must be text. YAML reads braces as a mapping, so quote them: '{{{next(iter(problem['input']))}}}'"
    elif problem["type"] not in ("value_error", "missing"):
        message += f", not {problem['input']!r}"
    return f"{place}: {message}" if place else str(message)


def parse_config(data: Mapping[str, Any], origin: str) -> Config:
    """Validates `data`. A built-in workload takes its defaults from the declaration beside its program."""
    config = validated(Config, data, origin)
    return config.model_copy(update={"workloads": [_with_declaration(w, origin) for w in config.workloads]})


def load_config(path: Path) -> Config:
    return parse_config(read_yaml(path), str(path))


def _with_declaration(workload: Workload, origin: str) -> Workload:
    if workload.builtin is None:
        return workload
    known = sorted(file.stem for file in CUDA_TARGETS.glob("*.yaml"))
    if workload.builtin not in known:
        raise InputError(f"{origin}: there is no builtin '{workload.builtin}'.{did_you_mean(workload.builtin, known)}")
    declaration = CUDA_TARGETS / f"{workload.builtin}.yaml"
    declared, given = read_yaml(declaration), workload.model_dump(exclude_unset=True)
    scopes = declared.get("scopes", {}) | given.get("scopes", {})
    expect = declared.get("expect", []) + given.get("expect", [])
    return validated(Workload, declared | given | {"scopes": scopes, "expect": expect}, str(declaration))


def with_values(workload: Workload, values: Values) -> Workload:
    """One variant of a sweep. It no longer knows the other values, so adding one changes none of its keys."""
    if not values:
        return workload
    given = workload.model_dump(exclude_unset=True, exclude={"parameters"})
    own = {key: filled(given[key], values) for key in given.keys() & {*FILLED_KEYS, "items"}}
    return validated(Workload, given | own, f"workload '{workload.name}'")


def settings_for(config: Config, workload: Workload | None = None) -> Settings:
    """The config's defaults, overridden key by key by the workload's own."""
    if workload is None:
        workload = Workload.model_construct(name="")
    inherited = {name: [*workload.categories.get(name, []), *patterns] for name, patterns in config.categories.items()}
    return Settings(
        categories=workload.categories | inherited,
        scopes=config.scopes.model_copy(update=workload.scopes.model_dump(exclude_unset=True)),
        thresholds=config.thresholds.model_copy(update=workload.thresholds.model_dump(exclude_unset=True)),
        peaks=config.peaks,
        expect=workload.expect,
        items=count_items(workload.items) if workload.items else None,
        perfetto=config.perfetto if workload.perfetto is None else workload.perfetto,
    )
