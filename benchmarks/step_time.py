"""Times a Python step under plain nsys, under gpuledger, and as a confined revision, in alternation.

    python benchmarks/step_time.py

Exits with 1 if it takes over 2% longer under gpuledger. The step does what a watcher of Python would tax most.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measuring import verdict

from gpuledger.capture.machine.tools import require_tool

ROUNDS, MOST_PERCENT = 15, 102
PROGRAM = """
import copy, statistics, sys, time, nvtx
state, times = [{"layer": [float(n)] * 8} for n in range(300)], []
for _ in range(400):
    started = time.perf_counter_ns()
    with nvtx.annotate("step"):
        copy.deepcopy(state)
        for _ in range(20):
            open("step.py").close(), sys._getframe()
    times.append(time.perf_counter_ns() - started)
print("median step", statistics.median(times))
"""


def step_ns(output: str) -> float:
    return float(output.rpartition("median step")[2].split()[0])


def main() -> bool:
    times = defaultdict[str, list[float]](list)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        project, command = Path(folder, "project"), [sys.executable, "step.py"]

        def run(*words: str) -> str:
            return subprocess.run(words, cwd=project, check=True, capture_output=True, text=True).stdout

        (project / "config").mkdir(parents=True)
        (project / "step.py").write_text(PROGRAM)
        workload = {"name": "step", "command": command, "repeats": 1}
        (project / "config/config.yaml").write_text(json.dumps({"workloads": [workload]}))
        identity = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"
        for words in (("init",), ("add", "."), (*identity, "commit", "-m", "start")):
            run("git", *words)
        (project / "step.py").write_text(f"{PROGRAM}\n")  # so that the revision has a file to be kept from
        flags = "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--force-overwrite=true", "--output=../plain"
        for _ in range(ROUNDS):
            times["plain nsys"].append(step_ns(run(require_tool("nsys"), "profile", *flags, *command)))
            run(sys.executable, "-m", "gpuledger", "run", "--against", "HEAD", "--forceall")
            for name, place in (("gpuledger", "raw"), ("a revision", "variants/*/raw")):
                logs = project.glob(f"results/step/local/{place}/logs/capture-*.log")
                times[name].append(step_ns(max(logs, key=lambda log: log.stat().st_mtime_ns).read_text()))
    for name, own in times.items():
        print(
            f"{name}: median {statistics.median(own) / 1e6:.3f} ms, from {min(own) / 1e6:.3f} to {max(own) / 1e6:.3f}"
        )
    plain = times.pop("plain nsys")
    ratios = {name: statistics.median(a / b for a, b in zip(own, plain, strict=True)) for name, own in times.items()}
    met = [
        verdict(f"{name}, in percent of plain nsys", 100 * own, at_most=MOST_PERCENT) for name, own in ratios.items()
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
