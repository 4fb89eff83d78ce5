"""A workload's `parameters`: their combinations, and how their values get into its commands."""

import math
import re
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any

from pydantic import WithJsonSchema

from gpuledger.config.base import OneOrMore, Scalar

MOST_VARIANTS = 100  # of one workload
FILLED_KEYS = {"command", "launcher", "env", "build", "warmup", "load", "ready"}
Parameters = dict[str, Annotated[OneOrMore[Scalar], WithJsonSchema({"type": ["array", "string", "number", "boolean"]})]]
Values = dict[str, str]
# `${name}` belongs to a shell.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


def combinations(parameters: Mapping[str, list[str]]) -> list[Values]:
    """With no parameters, one that is empty."""
    return [dict(zip(parameters, values, strict=True)) for values in product(*parameters.values())]


def filled(setting: Any, values: Values) -> Any:
    if isinstance(setting, str):
        return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), setting)
    if isinstance(setting, dict):
        return {key: filled(own, values) for key, own in setting.items()}
    return [filled(own, values) for own in setting] if isinstance(setting, list) else setting


def count_items(text: str) -> float:
    try:
        factors = [float(factor) for factor in text.split("*")]
    except ValueError:
        factors = [0]
    if not (min(factors) > 0 and 0 < math.prod(factors) < 1e18):
        raise ValueError(f"`items` must come to a positive number, as '{{batch}} * 128' does, and not to '{text}'")
    return math.prod(factors)


def check_sweep(parameters: Mapping[str, list[str]], settings: dict[str, Any], items: str | None) -> None:
    for name, values in parameters.items():
        if not re.fullmatch(r"[A-Za-z]\w{0,39}", name, re.ASCII):
            raise ValueError(f"'{name}' cannot name a parameter. Use letters, digits and '_', and start with a letter.")
        if not values or len(set(values)) < len(values):
            raise ValueError(f"the parameter '{name}' needs a list of different values")
        if filled(settings, {name: ""}) == settings:
            raise ValueError(
                f"the parameter '{name}' is never used, so its variants would all be alike. "
                f"Write '{{{name}}}' in the command or in `env`."
            )
    if (count := math.prod(map(len, parameters.values()))) > MOST_VARIANTS:
        raise ValueError(
            f"`parameters` has {count:,} combinations, and the limit is {MOST_VARIANTS}. "
            "Drop some values, or split the workload."
        )
    for combination in combinations(parameters) if items is not None else ():
        count_items(filled(items, combination))
