import subprocess
import sys

import pytest

from gpuledger.capture.process.watching import Watcher

# The child says that it has forked, and becomes another program only when it is told to.
PROGRAM = """
import os, sys, nvtx
nvtx.mark("loaded")
if child := os.fork():
    os.waitpid(child, 0)
else:
    print(os.getpid(), flush=True)
    input()
    os.execvp(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize("helper", [["sh", "-c", "echo; read _"], [sys.executable, "-uc", "print(); input()"]])
def test_a_child_seen_on_its_way_to_another_program_does_not_keep_its_parents_libraries(helper):
    watcher, pipes = Watcher(under_nsys=False), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", PROGRAM, *helper], **pipes) as parent:
        pid, seen = int(parent.stdout.readline()), []
        for _ in range(2):
            watcher.look()
            seen += [watched.is_profiled for watched in watcher.alive if watched.process.pid == pid]
            parent.stdin.write(b"\n")
            parent.stdout.readline()
    assert seen == [True, False]
