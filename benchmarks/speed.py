"""Times every command and Python function on real and on awkward traces, prints one table, and checks the targets.

    python benchmarks/speed.py --nsight 1.sqlite 45.sqlite 450.sqlite --pytorch 1.json 40.json 400.json

Exits with 1 if a target is missed. docs/performance.md says how the real inputs are made.
"""

import argparse
import multiprocessing
import re
import shutil
import sqlite3
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import doors
import shapes
from doors import Doors, Input
from measuring import Cost, measure, median_cost
from targets import Costs, check

SIZES = {"usual": 1, "tenfold": 10}
RANKS = {"usual": 102, "tenfold": 1_024}
LARGE_RANKS = 16


def real_inputs(options: argparse.Namespace) -> Iterator[Input]:
    for kind, paths, iteration in (("Nsight", options.nsight, options.iteration), ("PyTorch", options.pytorch, None)):
        for size, path in zip(("small", *SIZES), paths, strict=False):
            yield Input(f"{kind}, {size}", path.resolve(), iteration)


def large_ranks(options: argparse.Namespace, folder: Path) -> Iterator[Input]:
    """Copies of the usual Nsight trace. They have no collectives, so nothing is matched."""
    if options.nsight and re.search(options.inputs, "large ranks"):
        (job := folder / "large-ranks").mkdir(exist_ok=True)
        for rank in range(LARGE_RANKS):
            with closing(sqlite3.connect(shutil.copyfile(options.nsight[1], job / f"rank{rank}.sqlite"))) as database:
                database.execute(f"PRAGMA user_version = {rank}")  # so that it is no mere copy
        yield Input("large ranks", job, options.iteration)


def synthetic_inputs(folder: Path, wanted: str) -> Iterator[Input]:
    planned = [(f"ranks, {size}", "ranks", count, "") for size, count in RANKS.items()]
    planned += [
        (f"{shape}{kind}, {size}", shape, amount, suffix)
        for shape in shapes.SHAPES
        for kind, suffix in (("", ".sqlite"), (" in PyTorch", ".json"))
        for size, amount in SIZES.items()
    ]
    for name, shape, amount, suffix in planned:
        if re.search(wanted, name):
            if not (path := folder / f"{shape}-{amount}{suffix}").exists():
                # Built elsewhere, or this process's memory would count towards its children's peaks.
                builder = multiprocessing.Process(target=shapes.write, args=(shape, amount, path))
                builder.start()
                builder.join()
            yield Input(name, path, None if shape == "open_ranges" else shapes.STEP)


def doors_of(trace: Input, options: argparse.Namespace, folder: Path) -> Doors:
    is_reference = trace.name in ("Nsight, usual", "PyTorch, usual")
    return chain(
        doors.on_a_trace(trace, folder), doors.of_other_tools(trace, folder, options.hta) if is_reference else ()
    )


def time_doors(name: str, doors_in: Callable[[Path], Doors], options: argparse.Namespace) -> dict[str, Cost]:
    """The medians. The doors take turns, so that a machine that slows down does so for all."""
    costs = defaultdict[str, list[Cost]](list)
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as folder:
            for door, command in doors_in(Path(folder)):
                if door == "analyze" or re.search(options.doors, door):  # the others read what it writes
                    costs[door].append(cost := measure(command, Path(folder)))
                    print(f"{name}: {door}: {cost.seconds:.2f} s, {cost.megabytes:,.0f} MB", file=sys.stderr)
    return {door: median_cost(own) for door, own in costs.items()}


def print_table(costs: Costs) -> None:
    print("| Input | Door | Seconds | CPU seconds | Peak MB |\n|---|---|--:|--:|--:|")
    for name, of_input in costs.items():
        for door, cost in of_input.items():
            print(f"| {name} | `{door}` | {cost.seconds:.2f} | {cost.cpu_seconds:.2f} | {cost.megabytes:,.0f} |")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    for kind in ("--nsight", "--pytorch"):
        parser.add_argument(kind, nargs=3, type=Path, default=[], metavar=("SMALL", "USUAL", "TENFOLD"))
    parser.add_argument("--iteration", default=r"Batch \d+", help="of the Nsight traces")
    parser.add_argument("--hta", metavar="PYTHON", help="one that has HolisticTraceAnalysis and pandas 2")
    parser.add_argument("--inputs", default="", metavar="REGEX", help="only the inputs with such a name")
    parser.add_argument("--doors", default="", metavar="REGEX", help="only `analyze`, and the doors with such a name")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to keep the synthetic traces for another run")
    options, costs = parser.parse_args(), Costs()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(options.keep or scratch).resolve()).mkdir(exist_ok=True)
        for trace in chain(
            real_inputs(options), large_ranks(options, folder), synthetic_inputs(folder, options.inputs)
        ):
            if re.search(options.inputs, trace.name):
                costs[trace.name] = time_doors(trace.name, partial(doors_of, trace, options), options)
    if re.search(options.inputs, "no trace"):
        costs["no trace"] = time_doors("no trace", doors.without_a_trace, options)
    print_table(costs)
    return check(costs)


if __name__ == "__main__":
    sys.exit(not main())
