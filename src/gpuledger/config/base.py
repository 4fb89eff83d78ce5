"""Building blocks of the config's models."""

import re
import shlex
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema, model_validator

from gpuledger.common.errors import did_you_mean

T = TypeVar("T")


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _explain_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'.{did_you_mean(str(key), cls.model_fields)}")
        # `key:` with nothing after it is what commenting out its entries leaves behind.
        return {key: value for key, value in data.items() if value is not None or cls.model_fields[key].default is None}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(
            f"'{pattern}' is not a regular expression ({error}). Put a backslash before ( [ * + ? to match them."
        ) from None
    return pattern


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError(
            f"'{name}' cannot name a folder under results/. "
            "Start with a letter or digit, and use only letters, digits, '_', '-' and '.'."
        )
    return name


def _split_arguments(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    arguments = shlex.split(value)
    unquoted = re.sub(r"""\\.|'[^']*'|"[^"]*\"""", "_", value.strip())
    if re.search(r"^\w+=|[|&;<>]", unquoted) or re.search(r"\$[{(A-Za-z_]", re.sub("'[^']*'", "", value)):
        raise ValueError(
            "uses shell syntax, but no shell runs it. Put variables under `env`, or write [bash, -c, 'your command']."
        )
    return arguments


_TEXT_OR_LIST = WithJsonSchema({"type": ["string", "array"], "items": {"type": ["string", "number", "boolean"]}})

OneOrMore = Annotated[list[T], BeforeValidator(_as_list)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
Patterns = Annotated[OneOrMore[Pattern], _TEXT_OR_LIST]
Texts = Annotated[OneOrMore[str], _TEXT_OR_LIST]
Name = Annotated[str, AfterValidator(_check_name), WithJsonSchema({"type": ["string", "number"]})]
Arguments = Annotated[list[str], BeforeValidator(_split_arguments), _TEXT_OR_LIST]
Scalar = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
# A scope is its dotted text, or its list of names where a name itself holds a dot.
ScopeName = str | list[str]
