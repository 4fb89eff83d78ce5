"""The names of the files that gpuledger publishes. Apart from their writers, so that light jobs can import them."""

ANALYSIS, REPORT, LEDGER, TABLES = "analysis.json", "report.md", "ledger.parquet", "tables"
PERFETTO = "timeline.perfetto.json.gz"
SUMMARY = "summary.md"  # beside each report, and each comparison's
CHARTS = (
    "timeline.svg",
    "scopes.svg",
    "iterations.svg",
    "ranks.svg",
    "median-iteration.svg",
    "roofline.svg",
    "memory.svg",
)
SQLITE, SQLITE_MAGIC = "trace.sqlite", b"SQLite format 3\0"  # an export, and how every SQLite file begins
CURVES = "curves.svg"  # of a history
RUNS = "runs"
PAGE = "view/index.html"
RECORD = ".gpuledger.json"  # of the files that gpuledger wrote in a folder
COMPARISON, COMPARISON_REPORT = "comparison.json", "comparison.md"
COMPARISON_SUMMARY = "comparison-summary.md"  # in a folder whose summary.md is an analysis's
INDEX, VALIDATION = "README.md", "validation.md"


def sweep_chart(workload: str) -> str:
    """Beside the index."""
    return f"{workload}.sweep.svg"


def is_sweep_chart(name: str) -> bool:
    return name.endswith(sweep_chart(""))
