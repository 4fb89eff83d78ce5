"""Runs one job of any rule. See gpuledger/pipeline/jobs.py."""

import gc
import signal
import sys

if __name__ == "__main__":
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # or Ctrl-C during the imports would print a traceback

    gc.disable()  # imports leave no garbage, and looking for it is a quarter of their time
    from gpuledger.pipeline.jobs import main

    gc.freeze()
    gc.enable()
    main(*sys.argv[1:])
