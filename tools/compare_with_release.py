"""Analyses traces with this checkout and with an earlier commit, and lists the output files that differ.

    python tools/compare_with_release.py REV TRACE...

Use it to show that a change leaves the results alone. Exits with 1 if any differs.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parents[1]
OPTIONS = (
    ("--perfetto",),
    ("--threads", "strict", "--raw-names"),
    ("--iteration", r"(?i).*(batch|step|iteration|request|turn|forward|enqueue).*", "--warmup", "1"),
)


def analyze(source: Path, trace: str, options: tuple[str, ...], out: Path) -> tuple[int, str]:
    command = [sys.executable, "-P", "-m", "gpuledger", "analyze", trace, "--out", str(out), *options]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True, text=True)
    return done.returncode, (done.stdout + done.stderr).replace(str(out), "OUT")


def is_same(old: Path, new: Path) -> bool:
    if old.suffix == ".parquet" and new.is_file():
        return bool(pq.read_table(old).to_pydict() == pq.read_table(new).to_pydict())
    return new.is_file() and old.read_bytes() == new.read_bytes()


def differences(release: Path, trace: str, options: tuple[str, ...]) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        old, new = Path(scratch, "old"), Path(scratch, "new")
        printed_alike = analyze(release, trace, options, old) == analyze(ROOT / "src", trace, options, new)
        files = [file.name for file in sorted(old.glob("[!.]*.*")) if not is_same(file, new / file.name)]
    return files + ["what it prints"] * (not printed_alike)


def main(revision: str, *traces: str) -> bool:
    cases = [(trace, options) for trace in traces for options in OPTIONS]
    with tempfile.TemporaryDirectory() as release, ThreadPoolExecutor(os.cpu_count()) as pool:
        archive = subprocess.check_output(["git", "archive", revision, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        found = list(pool.map(lambda case: differences(Path(release, "src"), *case), cases))
    for (trace, options), names in zip(cases, found, strict=True):
        if names:
            print(f"{trace} {' '.join(options)}: {', '.join(names)}")
    print(f"{found.count([])} of {len(cases)} analyses are the same as {revision}'s.")
    return not any(found)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
