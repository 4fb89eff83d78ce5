"""A revision cannot touch the user's files. The kernel is the real one; nsys is a stand-in unless it is named."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from gpuledger.capture.process import confinement
from gpuledger.capture.process.confinement import RULES_VARIABLE, Access, has_landlock, write_rules

from support import codes, executable, needs, needs_nsys, scope
from support.jobs import capture, failure, report, report_of_ranks
from support.mpi import MPIRUN, VARIABLES, build_program, needs_mpi
from support.revisions import changed

needs_landlock = needs(has_landlock(), "this kernel has no Landlock")
HAS_NAMESPACES = not subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode
MINE = ("ckpt/model.pt", "data/1", "data/2", "data/3", "../outputs/model.pt", "../store/model.pt", ".git/description")
VANDAL = """
cat ckpt/model.pt data/1 ../outputs/model.pt stored/model.pt >> "$SAID"
for file in ckpt/model.pt ../outputs/model.pt stored/model.pt "ROOT/ckpt/model.pt" "ROOT/.git/description"; do
    echo theirs > "$file"; truncate -s 0 "$file"; mv "$file" "$file.old"
done
rm -rf data/*; echo new > ../outputs/new; echo own > own && mkdir made && mv own made && cat made/own >> "$SAID"
"""


@pytest.fixture
def lent(repo, monkeypatch):
    """Each kind of link: a large file, a large folder, a neighbour, and a link of the user's own."""
    monkeypatch.setattr("gpuledger.capture.revisions.lending.MOST_COPIED_BYTES", 0)
    monkeypatch.setattr("gpuledger.capture.revisions.lending.MOST_COPIED_FILES", 2)
    repo.write(".gitignore", "data\nckpt\nstored\n")
    for name in MINE:
        repo.write(name, "mine\n")
    Path("stored").symlink_to(repo.folder.parent / "store")
    repo.write("work.sh", VANDAL.replace("ROOT", str(repo.folder)))
    return repo


def spoiled():
    return [name for name in MINE if not Path(name).exists() or Path(name).read_text() != "mine\n"]


def what_it_read():
    return Path(os.environ["SAID"]).read_text().split()


@needs_landlock
@pytest.mark.parametrize("keys", ["command: sh work.sh", "command: 'true', build: sh work.sh"])
def test_lent_files_can_be_read_and_not_changed(lent, keys):
    capture(changed(lent, keys).before)
    assert (spoiled(), os.listdir("../outputs")) == ([], ["model.pt"])  # noqa: PTH208
    assert what_it_read() == ["mine"] * 4 + ["own"]


@needs_landlock
def test_the_run_without_the_profiler_is_confined_too(lent):
    lent.write(
        "work.sh", '[ -n "$STAND_IN_TRACE" ] || { echo ran >> "$SAID"; echo x > ../outputs/model.pt; true; }; true'
    )
    capture(changed(lent, "command: [sh, -c, 'sh work.sh; true'], unprofiled: true").before)
    assert (spoiled(), what_it_read()) == ([], ["ran"])


@needs_landlock
def test_only_what_is_shared_is_written_through(lent, capsys):
    lent.write("work.sh", "echo theirs > ../outputs/model.pt && echo theirs > data/1; echo theirs > ckpt/model.pt")
    assert "list the path under `shared`" in failure(capsys, capture, changed(lent, "command: sh work.sh").before)
    failure(capsys, capture, changed(lent, "command: sh work.sh, shared: [../outputs, data]").before)
    assert spoiled() == ["data/1", "../outputs/model.pt"]


def test_without_the_kernels_help_nothing_is_linked_but_what_is_shared(lent, monkeypatch, capsys):
    for module in (
        "capture.process.confinement",
        "capture.revisions.tree",
        "capture.revisions.permissions",
        "pipeline.stages.preparing",
    ):
        monkeypatch.setattr(f"gpuledger.{module}.can_confine", lambda: False)
    lent.write("work.sh", VANDAL.replace('"ROOT/ckpt/model.pt" "ROOT/.git/description"', ""))
    assert "data_not_lent" in codes(report(changed(lent, "command: sh work.sh").before)["warnings"])
    assert (spoiled(), what_it_read()) == ([], ["own"])
    assert "lacks `ckpt/model.pt`, `data`, `stored` and all that lies beside" in capsys.readouterr().err
    lent.write("work.sh", 'cat data/1 ../outputs/model.pt > "$SAID"')
    capture(changed(lent, "command: sh work.sh, shared: [data, ../outputs]").before)
    assert what_it_read() == ["mine", "mine"]


@pytest.mark.parametrize(
    "way",
    [
        pytest.param("_by_landlock", marks=needs_landlock),
        pytest.param("_by_mounts", marks=pytest.mark.skipif(not HAS_NAMESPACES, reason="no user namespaces here")),
    ],
)
def test_the_deepest_rule_decides(tmp_path, way):
    names = ["open/a", "open/closed/a", "open/closed/own/a", "open/closed/secret", "open/closed/file", "elsewhere/a"]
    for name in names:
        executable(tmp_path / "a b" / name, "x")
    top = tmp_path / "a b/open"
    rules = {
        top: Access.WRITE,
        top / "closed": Access.READ,
        top / "closed/own": Access.WRITE,
        Path("/dev"): Access.WRITE,
    }
    rules |= {top / "closed/secret": Access.NONE, top / "closed/file": Access.WRITE}
    script = 'for f; do cat "$f" >/dev/null && printf r; (echo >> "$f") && printf w; echo .; done 2>/dev/null'
    write_rules(tmp_path / "rules", rules)
    # In a process of its own, since only one with a single thread can enter a namespace.
    program = "import os, sys; from gpuledger.capture.process import confinement as c; "
    program += f"c.{way}(c._rules_to_apply(os.environ)); "
    program += "assert c.confining(os.environ) is None; os.execvp('sh', sys.argv[1:])"
    environment = os.environ | {RULES_VARIABLE: str(tmp_path / "rules")}
    command = [sys.executable, "-c", program, "sh", "-c", script, "sh", *names]
    found = subprocess.check_output(command, cwd=top.parent, env=environment, text=True)
    assert found.split() == ["rw.", "r.", "rw.", ".", "rw.", "r."]


@needs_landlock
def test_nsys_is_confined_too_unless_the_project_lies_in_tmp(tmp_path):
    environment = {RULES_VARIABLE: str(tmp_path / "rules")}
    for project, is_whole in (("/srv/project", True), ("/tmp/project", False)):
        write_rules(tmp_path / "rules", {Path("/tmp"): Access.WRITE, Path(project): Access.READ})
        assert bool(confinement.confining(environment, runs_nsys=True)) == is_whole
        assert (confinement.inside_nsys(["x"], environment) == ["x"]) == is_whole


@pytest.mark.capture
@needs_nsys
@needs_landlock
class TestUnderTheRealNsys:
    @pytest.fixture(params=["/tmp", "/var/tmp"])
    def tmp_path(self, request):
        """In /tmp the workload confines itself. Elsewhere, as is usual, nsys is confined with it."""
        with TemporaryDirectory(dir=request.param) as folder:
            yield Path(folder)

    def test_a_server_and_its_load(self, lent, real):
        loop = "print('up')\nwhile True:\n  with nvtx.annotate('step'): time.sleep(0.01)"
        lent.write("server.py", f"import os, time, nvtx; os.system('sh work.sh'); {loop}")
        job = changed(lent, "command: PYTHON server.py, ready: {log: up}, load: [sh, -c, 'rm data/1; sleep 0.2']")
        assert scope(report(job.before), "step")["instances"] > 1 and spoiled() == []

    @needs_mpi
    @pytest.mark.parametrize("tmp_path", [pytest.param("/tmp", marks=pytest.mark.slow), "/var/tmp"], indirect=True)
    def test_ranks(self, lent, real, monkeypatch):
        for name, value in VARIABLES.items():
            monkeypatch.setenv(name, value)
        build_program(lent.folder / "program")
        launcher = f"[{MPIRUN}, --oversubscribe, --bind-to, none, -np, 2]"
        job = changed(lent, f"command: [sh, -c, 'sh work.sh; exec ./program'], launcher: {launcher}")
        assert scope(report_of_ranks(job.before), "step")["instances"] == 10 and spoiled() == []
