"""JSON Schemas of the stored formats and of each command's answer, generated from their models."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter

from gpuledger.common.errors import InputError, did_you_mean
from gpuledger.config.base import Section
from gpuledger.config.model import Config
from gpuledger.formats.analysis import Analysis
from gpuledger.formats.answers.doing import Doctored, Error, Located, Ran, Validated, Viewed, Wrote
from gpuledger.formats.answers.exploring import Predicted, Queried, Shown
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.history import Bisected, History, Record

STORED = {"config": Config, "analysis": Analysis, "comparison": Comparison, "record": Record}
ANSWERS = {
    **dict.fromkeys(("show", "analyze", "compare", "kernel"), Shown),
    **dict.fromkeys(("run", "profile"), Ran),
    **dict.fromkeys(("init", "device-marks"), Wrote),
    **{"query": Queried, "whatif": Predicted, "view": Viewed, "history": History, "bisect": Bisected},
    **{"doctor": Doctored, "validate": Validated, "snakefile": Located, "error": Error},
}
MODELS: dict[str, Any] = STORED | ANSWERS


def schema_text(name: str) -> str:
    if name not in MODELS:
        raise InputError(f"There is no schema '{name}'. There are {', '.join(MODELS)}.{did_you_mean(name, MODELS)}")
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | TypeAdapter(MODELS[name]).json_schema()
    if name == "config":
        _describe_keys(schema)
    return json.dumps(schema, indent=2) + "\n"


def _describe_keys(schema: dict[str, Any]) -> None:
    """From the string under each field. Pydantic can do this, but then every process pays for reading the source."""
    sections = schema["$defs"] | {Config.__name__: schema}
    for section in (own for own in Section.__subclasses__() if own.__name__ in sections):
        properties = sections[section.__name__]["properties"]
        definition: Any = ast.parse(inspect.getsource(section)).body[0]
        for field, below in pairwise(definition.body):
            match field, below:
                case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                    properties[key] = dict(sorted((properties[key] | {"description": text}).items()))
