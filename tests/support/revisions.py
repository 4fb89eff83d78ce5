"""A repository whose package says "old" on main, and "new" in the working tree."""

import os
import sys
from pathlib import Path

from support.jobs import capture
from support.story import commit

# The workloads say what they ran in a file in the temporary folder.
SAYS = "import os, pkg; print(pkg.VERSION, file=open(os.environ['SAID'], 'a'))\n"


def comparison(repo, workload):
    text = f"workloads: [{{name: w, repeats: 1, {workload}}}]\ncomparisons: [{{name: c, workload: w, against: main}}]"
    repo.configure(
        text.replace("PYTHON,", f"{sys.executable},")
        .replace("PYTHON ", f"{sys.executable} ")
        .replace("ROOT", str(repo.folder))
    )
    return repo.plan().comparisons["c/local"]


def changed(repo, workload):
    commit(repo)
    repo.write("src/pkg/__init__.py", "VERSION = 'new'")
    return comparison(repo, workload)


def said(job):
    for side in job.sides.values():
        capture(side)
    return Path(os.environ["SAID"]).read_text().split()
