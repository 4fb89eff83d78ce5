"""Reads the YAML files of rules that lie beside the source."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml


@cache
def read_rules(path: Path) -> Any:
    return yaml.load(path.read_text(encoding="utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
