"""Times `show`, `query` and `view` on a large trace against `analyze` in the same run, and the page in Chromium.

    python benchmarks/answers.py LARGE.sqlite [--iteration REGEX]

Exits with 1 if a target is missed. docs/performance.md says how the input is made.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measuring import Cost, measure, verdict
from playwright.sync_api import sync_playwright

import gpuledger

ROUNDS = 5
# `analyze` takes over four seconds on the 45-copy trace, so this is about one.
MOST_PERCENT_OF_ANALYZE = 30
QUERIES = {
    "operations": "SELECT scope, category, sum(duration_ns) FROM operations GROUP BY ALL ORDER BY 3 DESC",
    "calls": "SELECT name, iteration, duration_ns, scope FROM calls ORDER BY 3 DESC LIMIT 10",
    "ranges": "SELECT scope, median(duration_ns) FROM ranges GROUP BY 1",
    "idle": "SELECT next_scope, sum(duration_ns) FROM idle GROUP BY 1",
}
# Until the frame after the page says that it is done.
UNTIL_DRAWN = """async () => {
    do await new Promise(requestAnimationFrame); while (document.querySelector("main").ariaBusy !== "false");
    await new Promise(requestAnimationFrame);
}"""


def questions(result: str) -> dict[str, list[str]]:
    analysis = gpuledger.read_analysis(result)
    widest = max(analysis["scopes"], key=lambda scope: scope["total"]["kernel_count"] or 0)
    return {
        "show": ["show", result],
        "show --scope": ["show", result, "--scope", ".".join(widest["path"])],
        "show --iteration": ["show", result, "--iteration", str(len(analysis["iterations"]) // 2)],
        "show --kernel": ["show", result, "--kernel", "."],
        **{f"query {table}": ["query", result, sql] for table, sql in QUERIES.items()},
    }


def time_the_page(file: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)

        def timed(name: str, action: Callable[[], object]) -> None:
            started = time.perf_counter()
            action()
            page.evaluate(UNTIL_DRAWN)
            print(f"page, {name}: {time.perf_counter() - started:.2f} s")

        timed(f"opening {file.stat().st_size / 1e6:.1f} MB", partial(page.goto, file.as_uri()))
        for name in ("Scopes", "Iterations", "Kernels", "Timeline", *["Zoom in"] * 8, "Later →", "Whole trace"):
            timed(name, page.get_by_role("button", name=name, exact=True).first.click)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    parser.add_argument("--iteration", default=r"Batch \d+")
    options = parser.parse_args()
    costs: dict[str, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as result:
        program = [sys.executable, "-m", "gpuledger"]
        analyze = ["analyze", str(options.large), "--out", result, "--iteration", options.iteration]
        for _ in range(ROUNDS):
            costs["analyze"].append(measure([*program, *analyze]))
            for name, arguments in (questions(result) | {"view": ["view", result]}).items():
                costs[name].append(measure([*program, *arguments]))
        time_the_page(Path(result, "view", "index.html"))
    seconds = {name: statistics.median(cost.seconds for cost in own) for name, own in costs.items()}
    for name, own in costs.items():
        print(f"{name}: {seconds[name]:.2f} s, {max(cost.megabytes for cost in own):.0f} MB")
    slowest = max(time for name, time in seconds.items() if name not in ("analyze", "view"))
    return verdict("slowest answer: % of analyze", 100 * slowest / seconds["analyze"], at_most=MOST_PERCENT_OF_ANALYZE)


if __name__ == "__main__":
    sys.exit(not main())
