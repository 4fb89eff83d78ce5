"""A STAND-IN for `nsys profile`, which runs the workload and measures nothing. All else goes to the real nsys.

The "report" is the synthetic SQLite trace that the workload leaves at $STAND_IN_TRACE, or else an empty one.
Each capture is noted in $STAND_IN_LOG.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path


def profile(arguments):
    flags = arguments[: next(at for at, word in enumerate(arguments) if word.startswith("--output=")) + 1]
    report = Path(
        flags[-1].removeprefix("--output=").replace("%%", "%") + os.environ.get("STAND_IN_SUFFIX", ".nsys-rep")
    )
    started = time.time()
    status = subprocess.run(arguments[len(flags) :], env=os.environ | {"STAND_IN_TRACE": str(report)}).returncode
    if not report.exists() and "STAND_IN_NO_REPORT" not in os.environ:
        shutil.copyfile(os.environ["STAND_IN_DEFAULT_TRACE"], report)
    entry = {"flags": flags, "argv": arguments[len(flags) :], "started": started, "ended": time.time()}
    with Path(os.environ["STAND_IN_LOG"]).open("a") as log:
        print(json.dumps(entry | {"folder": str(Path.cwd()), "environment": dict(os.environ)}), file=log)
    return status


if __name__ == "__main__":
    real = os.environ.get("STAND_IN_REAL_NSYS")
    if sys.argv[1] == "profile":
        sys.exit(profile(sys.argv[2:]))
    if real:
        os.execv(real, [real, *sys.argv[1:]])
    sys.exit(print("stand-in version 2026.0") if sys.argv[1] == "--version" else "the stand-in has no real nsys")
