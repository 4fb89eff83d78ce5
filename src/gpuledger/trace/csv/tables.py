"""Finds the `nsys stats` tables in a CSV file, by their headers."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuledger.common.errors import InputError
from gpuledger.common.files import read_text
from gpuledger.common.formatting import code

GPU_TRACE, API_TRACE, NVTX_TRACE = "cuda_gpu_trace", "cuda_api_trace", "nvtx_pushpop_trace"
KERNEL_SUM, COPY_TIME_SUM, COPY_SIZE_SUM = "cuda_gpu_kern_sum", "cuda_gpu_mem_time_sum", "cuda_gpu_mem_size_sum"
OTHER = "other"

# Tried in order: a report, the columns that it has, and columns that rule it out.
_SIGNATURES: list[tuple[str, set[str], set[str]]] = [
    (GPU_TRACE, {"start", "duration", "strm", "name"}, set()),
    (API_TRACE, {"start", "duration", "corrid", "pid", "tid", "name"}, set()),
    (OTHER, {"origstart", "origduration", "pid", "tid", "name"}, set()),
    (NVTX_TRACE, {"start", "duration", "lvl", "pid", "tid", "name"}, set()),
    (KERNEL_SUM, {"totaltime", "count", "name"}, {"style", "category", "pid", "nvtxrange", "source"}),
    (COPY_TIME_SUM, {"totaltime", "count", "operation"}, {"category"}),
    (COPY_SIZE_SUM, {"total", "count", "operation"}, set()),
    (OTHER, {"totaltime"}, set()),
    (OTHER, {"totalprojtime"}, set()),
    (OTHER, {"apistart"}, set()),
    (OTHER, {"start", "duration", "name"}, set()),
]
_OLD_HEADINGS = {"instances": "count", "operations": "count", "minimum": "min", "maximum": "max", "median": "med"}
_HEADING = re.compile(r"(.*?)\s*(?:[(\[]([^()]*)[)\]])?")
_HEADER_HINT = re.compile(r"Duration|Total|API Start|DURATION|TOTAL|duration|total")
_CHATTER = re.compile(r'\s*"?(Processing|Generating|Using|Exporting|Running|SKIPPED|NOTICE|WARNING|sep=|\*\*|```|#|$)')
LONGEST_HEADER = 2_000
_UNESCAPED = (
    "nsys does not escape quotes, commas and line ends in a name, such as a range's JSON: pass the .sqlite or the "
    "report itself. If no name has those, the file is cut short or was edited."
)


@dataclass
class CsvTable:
    path: Path
    report: str
    delimiter: str
    cells: pa.Table  # all text, under headings that have lost their case, spaces and unit
    units: dict[str, str]


def read_tables(path: Path) -> list[CsvTable]:
    """No table for an empty report; several for a file that caught nsys's standard output."""
    text = read_text(path)
    headers = _find_headers(text)
    if not headers and not all(_CHATTER.match(line) for line in text.splitlines()):
        raise InputError(
            f"{path}: is not an nsys report, a SQLite export or a CSV report that gpuledger knows. "
            f"Make them with `nsys stats --format csv:mem=B -o . -r {GPU_TRACE},{API_TRACE},{NVTX_TRACE} REPORT`."
        )
    stops = [start for start, *_ in headers[1:]] + [len(text)]
    tables = [
        _parse(path, text[start:stop], report, delimiter, headings)
        for (start, report, delimiter, headings), stop in zip(headers, stops, strict=False)
    ]
    if tables and not text.rstrip(" \t").endswith(("\n", '"')) and _may_be_cut(tables[-1]):
        raise InputError(
            f"{path}: its last line has no line end, so it may be cut short. "
            "Export it again; or, if you know that it is whole, end that line."
        )
    return tables


def _may_be_cut(table: CsvTable) -> bool:
    """Inside its last cell. Editors drop the last line end too, so a cell that is evidently whole will do."""
    key = table.cells.column_names[-1]
    if table.report == OTHER or key in ("nametree", "threadname") or not len(table.cells):  # nothing reads those
        return False
    last = table.cells[key][-1].as_py()
    others = pc.unique(table.cells[key][:-1]).to_pylist()
    is_known = last in others and not any(other != last and other.startswith(last) for other in others)
    return key not in ("name", "operation") or not (is_known or re.fullmatch(r"\[CUDA[^\]]*\]", last))


def _find_headers(text: str) -> list[tuple[int, str, str, list[tuple[str, str]]]]:
    headers, position = [], 0
    while hint := _HEADER_HINT.search(text, position):
        start = text.rfind("\n", 0, hint.start()) + 1
        position = text.find("\n", hint.end()) + 1 or len(text)
        if position - start > LONGEST_HEADER or text[start].isdigit():
            continue
        line = text[start:position].rstrip("\n")
        delimiter = max(",;\t|", key=line.count)
        headings = [_heading(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        keys = {key for key, _ in headings}
        report = next((name for name, needed, foreign in _SIGNATURES if needed <= keys and not foreign & keys), None)
        if report:
            headers.append((start, report, delimiter, headings))
    return headers


def _heading(cell: str) -> tuple[str, str]:
    match = _HEADING.fullmatch(cell.strip())
    name, unit = match.groups("") if match else (cell, "")
    key = re.sub(r"[\s_]", "", name).lower()
    return _OLD_HEADINGS.get(key, key), unit.strip()


def _parse(path: Path, text: str, report: str, delimiter: str, headings: list[tuple[str, str]]) -> CsvTable:
    if report == OTHER:
        return CsvTable(path, report, delimiter, pa.table({}), {})
    keys = [key or f"unnamed{position}" for position, (key, _) in enumerate(headings)]
    if len(set(keys)) < len(keys):
        raise InputError(f"{path}: its header names a column twice. Export the report again with `nsys stats`.")
    if not _is_well_quoted(text, delimiter):
        raise InputError(f"{path}: a name's quotes do not pair up. {_UNESCAPED}")
    broken: list[str] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        if not _CHATTER.match(row.text):
            broken.append(row.text)
        return "skip"

    cells = pyarrow.csv.read_csv(
        io.BytesIO(text.encode() + b"\n"),
        pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=skip),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
    ).slice(1)
    if broken:
        raise InputError(
            f"{path}: the row {code(broken[0], 80)} does not have the header's {len(keys)} columns. {_UNESCAPED}"
        )
    return CsvTable(
        path, report, delimiter, _without_padding(cells), dict(zip(keys, (u for _, u in headings), strict=True))
    )


def _is_well_quoted(text: str, delimiter: str) -> bool:
    """Arrow's parser would drop a stray quote, or take the next cells into the name."""
    cell = rf'(?:"(?:[^"]|"")*" *|[^"{delimiter}\n][^{delimiter}\n]*|)'
    whole = pa.scalar(f"{text}\n", pa.large_string())
    return '"' not in text or pc.match_substring_regex(whole, rf"\A(?:{cell}[{delimiter}\n])* *\z").as_py()


def _without_padding(cells: pa.Table) -> pa.Table:
    """A spreadsheet fills blank lines and nsys's progress lines out to the table's width."""
    filled = pc.not_equal(cells.column(1), "")
    for values in cells.columns[2:]:
        filled = pc.or_(filled, pc.not_equal(values, ""))
    is_chatter = pc.match_substring_regex(cells.column(0), f"^{_CHATTER.pattern}")
    return cells.filter(pc.or_(filled, pc.invert(is_chatter)))
