"""The names of the files that gpuledger publishes. Apart from their writers, so that light jobs can import them."""

ANALYSIS, REPORT, LEDGER = "analysis.json", "report.md", "ledger.parquet"
PERFETTO = "timeline.perfetto.json.gz"
CHARTS = ("timeline.svg", "scopes.svg", "iterations.svg")
ANALYSIS_FILES = (ANALYSIS, REPORT, LEDGER, PERFETTO, *CHARTS)
COMPARISON, COMPARISON_REPORT = "comparison.json", "comparison.md"
RUNS = "runs"
