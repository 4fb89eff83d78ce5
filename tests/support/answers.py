"""Holds what a command prints with --json to its schema, and the schema to all the keys that are printed."""

import json
from functools import cache

import jsonschema

from gpuledger.formats.schemas import schema_text


@cache
def _validator(name):
    schema = json.loads(schema_text(name))
    for part in (schema, *schema.get("$defs", {}).values()):
        part.setdefault("additionalProperties", False)
    return jsonschema.Draft202012Validator(schema)


def checked_answer(command, printed):
    answer = json.loads(printed)
    _validator("error" if answer.keys() == {"answer_version", "error", "exit_status"} else command).validate(answer)
    return answer
