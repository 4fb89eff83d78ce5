"""A STAND-IN for `nsys profile`, which runs the workload and measures nothing.

The "report" is the synthetic SQLite trace that the workload leaves at $STAND_IN_TRACE, or else an empty one.
Each capture is noted in $STAND_IN_LOG.
"""

import json
import os
import sys
import time

# As a script that must start quickly, it does without pathlib, shutil and subprocess.
# ruff: noqa: PTH109, PTH110, PTH123


def profile(arguments):
    flags = arguments[: next(at for at, word in enumerate(arguments) if word.startswith("--output=")) + 1]
    report = flags[-1].removeprefix("--output=").replace("%%", "%") + os.environ.get("STAND_IN_SUFFIX", ".nsys-rep")
    argv, started = arguments[len(flags) :], time.time()
    pid = os.posix_spawnp(argv[0], argv, os.environ | {"STAND_IN_TRACE": report})
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if not os.path.exists(report) and "STAND_IN_NO_REPORT" not in os.environ:
        with open(os.environ["STAND_IN_DEFAULT_TRACE"], "rb") as default, open(report, "wb") as file:
            file.write(default.read())
    argv = argv[3:] if argv[2:3] and argv[2].endswith("/confinement.py") else argv
    entry = {"flags": flags, "argv": argv, "started": started, "ended": time.time()}
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        print(json.dumps(entry | {"folder": os.getcwd(), "environment": dict(os.environ)}), file=log)
    return status


if __name__ == "__main__":
    sys.exit(profile(sys.argv[2:]))
