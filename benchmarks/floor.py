"""What no analysis can go below with these libraries: starting Python, and reading the columns that gpuledger needs.

python benchmarks/floor.py LARGE.sqlite
"""

import sys
import tempfile
from pathlib import Path

from measuring import measure, median_cost

READING = """
import sys
from pathlib import Path
from gpuledger.common.own_process import do_without_pandas
do_without_pandas()
import gpuledger.commands.analyze
from gpuledger.trace.reading import read_trace
read_trace([Path(sys.argv[1])])
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "imports": ["-c", "import gpuledger.commands.analyze"],
            "imports and reading": ["-c", READING, str(Path(sys.argv[1]).resolve())],
        }
        for name, arguments in commands.items():
            seconds, megabytes, _ = median_cost(measure([sys.executable, *arguments], Path(folder)) for _ in range(3))
            print(f"{name}: {seconds:.2f} s, {megabytes:,.0f} MB")
