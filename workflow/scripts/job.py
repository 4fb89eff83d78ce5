"""Runs one job of any rule. See gpuledger/pipeline/jobs.py."""

import signal
import sys

if __name__ == "__main__":
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # or Ctrl-C during the imports would print a traceback

    from gpuledger.pipeline.jobs import main

    main(*sys.argv[1:])
