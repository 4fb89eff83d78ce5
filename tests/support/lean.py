"""An analysis without its stored tables, for the many tests of rules and verdicts. Storing is half of its time."""

from unittest.mock import patch

import gpuledger
from gpuledger.common.files import write_json
from gpuledger.pipeline import standalone


def analyze_lean(trace, out, reports=True, **options):
    """Leaves analysis.json in `out`, and the reports if they are wanted."""

    def publish(built, out):
        for file in built.iterdir():
            file.replace(out / file.name)

    replaced = dict.fromkeys(("write_tables", "write_ledger_file"), lambda *_: None) | {"publish_analysis": publish}
    if not reports:
        replaced["write_reports"] = lambda analysis, built, _: write_json(built / "analysis.json", analysis)
    with patch.multiple(standalone, **replaced):
        return gpuledger.analyze(trace, out, **options)
