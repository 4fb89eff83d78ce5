"""Times a page of `gpuledger view` in headless Chromium: opening it, each tab, and zooming.

python benchmarks/page.py RESULT/view/index.html
"""

import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from playwright.sync_api import sync_playwright

# Until the frame after the page says that it is done.
UNTIL_DRAWN = """async () => {
    do await new Promise(requestAnimationFrame); while (document.querySelector("main").ariaBusy !== "false");
    await new Promise(requestAnimationFrame);
}"""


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


if __name__ == "__main__":
    time_the_page(Path(sys.argv[1]).resolve())
