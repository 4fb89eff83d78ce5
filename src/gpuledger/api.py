"""The Python interface. Bad input raises `gpuledger.InputError`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gpuledger.analysis import analyze_files
from gpuledger.comparison.model import Comparison
from gpuledger.config.analysis import Scopes
from gpuledger.config.load import load_config, settings_for, validated
from gpuledger.config.model import DEFAULT_MARGIN, Config
from gpuledger.errors import InputError
from gpuledger.ledger.table import LEDGER_VERSION, VERSION_KEY
from gpuledger.model import FIGURES, Analysis, figure
from gpuledger.outputs import LEDGER
from gpuledger.progress import progress_line
from gpuledger.stored import load_analysis

PathLike = str | os.PathLike[str]


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]


def analyze(
    trace: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    iteration: str | None = None,
    warmup: int | None = None,
    threads: Literal["follow", "strict"] | None = None,
    raw_names: bool = False,
    config: PathLike | None = None,
    template: PathLike | None = None,
    perfetto: bool = False,
) -> Analysis:
    """Does what `gpuledger analyze` does, and returns the content of analysis.json."""
    loaded = load_config(Path(config)) if config else Config()
    traces = {path.resolve() for path in _paths(trace)}
    named = (
        w for w in loaded.workloads if w.trace and {Path(file).expanduser().resolve() for file in w.trace} == traces
    )
    workload = next(named, None)
    settings = settings_for(loaded, workload)
    chosen = {"iteration": iteration, "warmup": warmup, "threads": threads, "raw_names": raw_names or None}
    chosen = {name: value for name, value in chosen.items() if value is not None}
    scopes = validated(Scopes, settings.scopes.model_dump() | chosen, "the options")

    options = []
    for name, value in (chosen | {"config": config, "template": template, "perfetto": perfetto or None}).items():
        if value is not None:
            options += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    template = template or (workload and workload.template) or loaded.template
    with progress_line() as announce:
        return analyze_files(
            _paths(trace),
            Path(out),
            settings.model_copy(update={"scopes": scopes, "perfetto": perfetto or settings.perfetto}),
            nsys=loaded.nsys,
            template=Path(template) if template else None,
            options=options,
            announce=announce,
        )


def compare(
    before: PathLike | Sequence[PathLike],
    after: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    fail_on: Sequence[str] = (),
    margin: float = DEFAULT_MARGIN,
) -> Comparison:
    """Does what `gpuledger compare` does, and returns the content of comparison.json. A failed gate does not raise."""
    from gpuledger.comparison.build import compare_paths

    if not 0 <= margin < 1:
        raise InputError(f"The margin is a fraction from 0 up to 1, such as 0.02 for 2%, not {margin}.")
    return compare_paths(
        _paths(before), _paths(after), Path(out), [fail_on] if isinstance(fail_on, str) else fail_on, margin
    )


def read_analysis(path: PathLike) -> Analysis:
    """The content of an analysis.json, given the file or its folder."""
    return load_analysis(Path(path))


def read_ledger(path: PathLike) -> pd.DataFrame:
    """One row an operation, given a ledger.parquet or its folder. `scope_path` holds tuples."""
    file = Path(path) / LEDGER if Path(path).is_dir() else Path(path)
    try:
        with file.open("rb") as opened:
            table = pq.read_table(opened)
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(
            f"{file}: cannot be read as a ledger ({error}). Ledgers are not committed: analyse the trace."
        ) from None
    version = (table.schema.metadata or {}).get(VERSION_KEY, b"")
    if not version.isdigit() or int(version) > LEDGER_VERSION:
        raise InputError(
            f"{file}: is not a ledger of version {LEDGER_VERSION} or older. Upgrade gpuledger, or analyse again."
        )
    # Nullable integers: floats would round nanoseconds.
    ledger: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype()}.get)
    paths = pd.Series([tuple(orjson.loads(text)) for text in ledger["scope_path"].cat.categories], dtype=object)
    ledger["scope_path"] = paths.to_numpy()[ledger["scope_path"].cat.codes]
    return ledger


def read_scopes(path: PathLike) -> pd.DataFrame:
    """One row a scope, given an analysis.json or its folder. The index is the ledger's `scope_index`."""
    columns = [
        "scope",
        "scope_path",
        "instances",
        "host_ns",
        "projected_ns",
        *FIGURES,
        *(f"self_{name}" for name in FIGURES),
    ]
    rows = [
        (
            *(".".join(scope["path"]), tuple(scope["path"]), scope["instances"], scope["host_ns"]),
            figure(scope["gpu_projection"], "projected_ns") if scope["gpu_projection"] else None,
            *(figure(figures, name) for figures in (scope["total"], scope["self"]) for name in FIGURES),
        )
        for scope in read_analysis(path)["scopes"]
    ]
    return pd.DataFrame(rows, columns=columns, dtype=object).astype(dict.fromkeys(columns[2:], "Int64"))
