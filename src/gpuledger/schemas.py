"""JSON Schemas of the stored formats, generated from their models."""

import json

from pydantic import TypeAdapter

from gpuledger.comparison.model import Comparison
from gpuledger.config.model import Config
from gpuledger.model import Analysis

MODELS = {"config": Config, "analysis": Analysis, "comparison": Comparison}


def schema_text(name: str) -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | TypeAdapter(MODELS[name]).json_schema()
    return json.dumps(schema, indent=2) + "\n"
