"""What `history` and `bisect` ask of one start of the pipeline: runs of targets at commits, and nothing published."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from gpuledger.common.files import read_private_json, write_private_json
from gpuledger.config.model import Config

REVISIONS_OPTION, REVISIONS_RULE = "--revisions-from", "revisions"


@dataclass(frozen=True)
class Revisions:
    config: Config
    config_files: tuple[str, ...]
    runs: list[tuple[str, str, int]]  # a target of the working tree by its name, a commit, and how many runs


def write_revisions(file: Path, revisions: Revisions) -> None:
    write_private_json(file, revisions, 0o600)


def read_revisions(file: Path) -> Revisions:
    return TypeAdapter(Revisions).validate_python(read_private_json(file))
