"""The size of the source's folders, and the code behind each stage's cache key."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpuledger.common.locations import PACKAGE, SCRIPTS
from gpuledger.pipeline.plan.keys import code_of

STAGES = ("attribute", "analyse", "render", "compare")


def test_no_folder_has_more_than_15_modules():
    sizes = {file.parent.name: len(list(file.parent.glob("*.py"))) - 1 for file in PACKAGE.rglob("__init__.py")}
    assert {name: size for name, size in sizes.items() if size > 15} == {}


@pytest.mark.parametrize(
    ("edited", "stages"),
    [
        ("cli/commands.py", ""),
        ("commands/doctor.py", ""),
        ("explore/show.py", ""),
        ("pipeline/publish/index.py", ""),
        ("report/terminal.py", ""),
        ("trace/sqlite/events.py", "attribute"),
        ("diagnosis/host/syncs.py", "analyse"),
        ("comparison/gates.py", "compare"),
        ("report/templates/report/idle.md.j2", "render compare"),
    ],
)
def test_an_edit_changes_the_key_of_only_the_stages_that_run_it(edited, stages):
    assert (PACKAGE / edited).is_file()
    assert [stage for stage in STAGES if PACKAGE / edited in code_of(SCRIPTS / f"{stage}.py")] == stages.split()


@pytest.mark.parametrize("stage", STAGES)
def test_a_key_covers_all_that_its_stage_imports(stage):
    files = "(m.__file__ for n, m in sys.modules.items() if n.startswith('gpuledger.') and not hasattr(m, '__path__'))"

    def loaded_by(statement):
        program = f"import runpy, sys; {statement}; print(*{files}, sep='\\n')"
        return set(map(Path, subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()))

    imported = loaded_by(f"runpy.run_path({str(SCRIPTS / stage)!r} + '.py')") - loaded_by(
        "import gpuledger.pipeline.engine.jobs"
    )
    missed = imported - code_of(SCRIPTS / f"{stage}.py")
    assert len(imported) > 20 and [file for file in missed if file.parent.name != "publish"] == []
    assert (PACKAGE / "names/kernel_categories.yaml" in code_of(SCRIPTS / f"{stage}.py")) or stage != "analyse"
