"""Knows gpuledger's files by their look, in a folder that has no record of them: release 0.1.0 wrote none."""

import re
from pathlib import Path
from typing import Any

from gpuledger.common.digests import file_digest
from gpuledger.common.errors import InputError
from gpuledger.common.files import read_json
from gpuledger.formats import filenames as names

_LABEL = rb"(> \[!WARNING\]\n> \*\*Out of date[^\n]*\n\n)?"
_CHART = rb'<svg xmlns="http://www.w3.org/2000/svg" width="860" [^\n]*font-size="11" role="img">\n<title>.*</svg>\n'
_LOOKS = {
    names.REPORT: _LABEL + rb"# `.*(\nTo reproduce:\n+`+sh\n[^\n]*\n`+\n+</details>|beside this one is complete\.\*)\n",
    names.COMPARISON_REPORT: _LABEL + "# `[^\n]* → `.*\n\\| Git commit \\|[^\n]*\n+</details>\n".encode(),
    names.SUMMARY: _LABEL + rb"### `.*\n<sub>[^\n]*gpuledger [^\n]*</sub>\n",
    names.INDEX: rb"# Results\n\n\| Target \| State \| GPU \| Kernels \|.*\|\n",
    names.VALIDATION: rb"# gpuledger validation: (not )?passed\n.*\|\n",
    "config.yaml": rb"# What `gpuledger validate` runs: .*\n  - \{name: fusion,[^\n]*\n",
    **dict.fromkeys(names.CHARTS, _CHART),
}
_JSON_KEYS = {names.ANALYSIS: {"schema_version", "provenance", "scopes"}, names.COMPARISON: {"schema_version", "gates"}}
LONGEST_TEXT = 1 << 24


def recognised_files(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The files' digests by name; and what a pipeline made them from, as far as analysis.json says."""
    files, made_from = _recognised_in(folder), {}
    if names.ANALYSIS in files:
        provenance = read_json(folder / names.ANALYSIS)["provenance"]
        if provenance.get("capture_key"):
            made_from = {"capture": provenance["capture_key"], "config": provenance.get("config_digest")}
        for run in sorted(folder.glob(f"{names.RUNS}/[0-9]*")) if made_from else ():
            files |= {f"{names.RUNS}/{run.name}/{name}": digest for name, digest in _recognised_in(run).items()}
    return files, made_from


def _recognised_in(folder: Path) -> dict[str, str]:
    found = [name for name in (*_LOOKS, *_JSON_KEYS, names.LEDGER) if _looks_ours(folder / name)]
    # Its content is anyone's format, so only its company speaks for it.
    found += [names.PERFETTO] * (names.ANALYSIS in found and (folder / names.PERFETTO).is_file())
    return {name: file_digest(folder / name) for name in found}


def _looks_ours(file: Path) -> bool:
    try:
        if file.name in _JSON_KEYS:
            content: Any = read_json(file)
            is_ours = isinstance(content, dict) and _JSON_KEYS[file.name] <= content.keys()
            return is_ours and isinstance(content.get("provenance", {}), dict)
        with file.open("rb") as opened:
            opened.seek(max(file.stat().st_size - LONGEST_TEXT, 0))
            tail = opened.read()
    except (InputError, OSError):
        return False
    if file.name == names.LEDGER:
        return tail.endswith(b"PAR1") and b"gpuledger.ledger_version" in tail
    return re.fullmatch(_LOOKS[file.name], tail.replace(b"\r\n", b"\n"), re.DOTALL) is not None
