"""The Python interface. Bad input raises `gpuledger.InputError`.

Each function imports its heavy libraries itself, so that a command pays only for those that it uses.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import orjson

from gpuledger.common.errors import InputError
from gpuledger.config.analysis import Scopes
from gpuledger.config.load import load_config, settings_for, validated
from gpuledger.config.model import DEFAULT_MARGIN, Config
from gpuledger.formats.analysis import FIGURES, Analysis, figure
from gpuledger.formats.comparison import Comparison
from gpuledger.formats.critical_path import Prediction
from gpuledger.formats.filenames import LEDGER
from gpuledger.formats.reading import load_analysis
from gpuledger.report.progress import progress_line

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]


def analyze(
    trace: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    ranks: bool = False,
    iteration: str | None = None,
    find_iterations: bool = False,
    warmup: int | None = None,
    from_ns: int | str | None = None,
    to_ns: int | str | None = None,
    threads: Literal["follow", "strict"] | None = None,
    raw_names: bool = False,
    config: PathLike | None = None,
    template: PathLike | None = None,
    perfetto: bool = False,
) -> Analysis:
    """Does what `gpuledger analyze` does, and returns the content of analysis.json."""
    from gpuledger.commands.analyze import analyze_files
    from gpuledger.trace.inputs import is_torch_job

    loaded = load_config(Path(config)) if config else Config()
    traces = {path.resolve() for path in _paths(trace)}
    named = (
        w for w in loaded.workloads if w.trace and {Path(file).expanduser().resolve() for file in w.trace} == traces
    )
    workload = next(named, None)
    settings = settings_for(loaded, workload)
    chosen = {"iteration": iteration, "warmup": warmup, "threads": threads, "raw_names": raw_names or None}
    chosen |= {"find_iterations": find_iterations or None, "from_ns": from_ns, "to_ns": to_ns}
    chosen = {name: value for name, value in chosen.items() if value is not None}
    scopes = validated(Scopes, settings.scopes.model_dump(exclude_defaults=True) | chosen, "the options")

    ranks = ranks or bool(workload and workload.ranks) or is_torch_job(_paths(trace))
    options = ["--ranks"] * ranks
    for name, value in (chosen | {"config": config, "template": template, "perfetto": perfetto or None}).items():
        if value is not None:
            text = f"{value}ns" if name.endswith("_ns") and str(value).isdigit() else str(value)
            options += [f"--{name.removesuffix('_ns').replace('_', '-')}", *([] if value is True else [text])]
    template = template or (workload and workload.template) or loaded.template
    with progress_line() as announce:
        return analyze_files(
            _paths(trace),
            Path(out),
            settings.model_copy(update={"scopes": scopes, "perfetto": perfetto or settings.perfetto}),
            ranks=ranks,
            nsys=loaded.nsys,
            template=Path(template).expanduser() if template else None,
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
    from gpuledger.commands.compare import compare_files

    rules = [fail_on] if isinstance(fail_on, str) else fail_on
    return compare_files(_paths(before), _paths(after), Path(out), rules, margin)


def whatif(result: PathLike, *, faster: Mapping[str, float] | None = None, without: Sequence[str] = ()) -> Prediction:
    """Does what `gpuledger whatif` does, as in `whatif(folder, faster={"gpu": 2}, without=["sync:step.log"])`."""
    from gpuledger.explore.whatif import Asked, prediction_for

    without = [without] if isinstance(without, str) else list(without or ())
    if not isinstance(faster or {}, Mapping) or not all(isinstance(what, str) for what in (*(faster or ()), *without)):
        raise InputError('Name each change in a string, as in faster={"gpu": 2} or without=["sync"].')
    asked = Asked(list((faster or {}).items()), without)
    return prediction_for(Path(result), asked)[1]


def read_analysis(path: PathLike) -> Analysis:
    """The content of an analysis.json, given the file or its folder."""
    return load_analysis(Path(path))


def read_ledger(path: PathLike) -> "pd.DataFrame":
    """One row an operation, given a ledger.parquet or its folder. `scope_path` holds tuples."""
    import pandas as pd
    import pyarrow as pa

    from gpuledger.store.ledger_file import read_ledger_file

    table = read_ledger_file(Path(path) / LEDGER if Path(path).is_dir() else Path(path))
    # Nullable integers: floats would round nanoseconds.
    ledger: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype()}.get)
    paths = pd.Series([tuple(orjson.loads(text)) for text in ledger["scope_path"].cat.categories], dtype=object)
    ledger["scope_path"] = paths.to_numpy()[ledger["scope_path"].cat.codes]
    return ledger


def read_scopes(path: PathLike) -> "pd.DataFrame":
    """One row a scope, given an analysis.json or its folder. The index is the ledger's `scope_index`."""
    import pandas as pd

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
            *(figures.get(name) for figures in (scope["total"], scope["self"]) for name in FIGURES),
        )
        for scope in read_analysis(path)["scopes"]
    ]
    return pd.DataFrame(rows, columns=columns, dtype=object).astype(dict.fromkeys(columns[2:], "Int64"))
