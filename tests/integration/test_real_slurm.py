"""Opt-in, with `tools/test -m slurm`: a real SLURM from Debian's slurmctld, slurmd, slurm-client and munge.

Its daemons run as the user who runs the test, on loopback and without cgroups. Its two nodes are both this machine,
and their GPUs are made up.
"""

import getpass
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import NSYS, executable, scope
from support.commits import staged
from support.mpi import MPIRUN, VARIABLES, build_program, needs_mpi
from support.story import commit

PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not shutil.which("slurmctld", path=PATH), reason="SLURM is not installed"),
    pytest.mark.skipif(os.geteuid() == 0, reason="SLURM's daemons are not to be started as root"),
]
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MinJobAge=600
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=32000 Gres=gpu:small:1,gpu:big:1
NodeName=first NodeHostname=localhost NodeAddr=127.0.0.1 Port={node_port}
NodeName=second NodeHostname=localhost NodeAddr=127.0.0.1 Port={second_port}
PartitionName=small Nodes=first Default=YES
PartitionName=big Nodes=first
PartitionName=both Nodes=first,second
"""
GRES_CONF = "Name=gpu Type=small File=/dev/null\nName=gpu Type=big File=/dev/zero\n"
RUN = ["run", "--executor", "slurm", "--jobs", 4, "--slurm-status-command", "squeue", "--slurm-no-account"]
RUN += ["--slurm-init-seconds-before-status-checks", 3, "--seconds-between-status-checks", 3]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, what):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.3)


@pytest.fixture
def slurm():
    with ExitStack() as cleanup:
        # Not tmp_path: a socket's path must be short.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        settings = {
            "folder": folder,
            "user": getpass.getuser(),
            "controller_port": free_port(),
            "node_port": free_port(),
            "second_port": free_port(),
        }
        (folder / "slurm.conf").write_text(SLURM_CONF.format(**settings))
        (folder / "gres.conf").write_text(GRES_CONF)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(64))
        # Inside a job, the plugin hides SLURM_CONF from srun, which would then look for the system's cluster.
        srun = f'#!/bin/sh\nSLURM_CONF={folder}/slurm.conf exec {shutil.which("srun")} "$@"\n'
        executable(folder / "bin" / "srun", srun)
        variables = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{folder / 'bin'}{os.pathsep}{PATH}"}

        def start(*command):
            daemon = cleanup.enter_context(subprocess.Popen(command, env=os.environ | variables, cwd=folder))
            cleanup.callback(daemon.terminate)

        def ask(*command):
            return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True).stdout

        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, "munged")
        start("slurmctld", "-D")
        for node in ("first", "second"):
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: ask("sinfo", "-h", "-N", "-p", "both", "-o", "%t").split() == ["idle"] * 2, "the nodes")
        yield variables
        ask("scancel", "--me")
        wait_until(lambda: not ask("squeue", "--noheader"), "the jobs to end")


def test_two_partitions(slurm, project):
    # With the stand-in for nsys. The first capture on `big` is cancelled from under Snakemake, as pre-emption would do.
    project.write(
        "work.sh", '[ "$SLURM_JOB_PARTITION" = big ] && mkdir once && scancel "$SLURM_JOB_ID" && sleep 60; true'
    )
    project.configure("""
        scopes: {iteration: iteration}
        devices:
          - {name: small, slurm: {partition: small, gpu_model: small, time_limit: 10}}
          - {name: big, slurm: {partition: big, gpu_model: big, time_limit: 10}}
        workloads: [{name: w, command: sh work.sh}]
    """)
    first = project.run("gpuledger", *RUN, **slurm)
    assert first.returncode == 1, first.stdout
    assert "(w/small/report.md)" in project.text("README.md"), first.stdout
    assert "`w/big`, failed: " in project.text("README.md")
    project.new_captures()

    second = project.run("gpuledger", *RUN, **slurm)
    assert second.returncode == 0, second.stdout
    assert [capture["environment"]["SLURM_JOB_PARTITION"] for capture in project.new_captures()] == ["big"]
    for device, gpu in (("small", "0"), ("big", "1")):
        provenance = project.analysis(f"w/{device}")["provenance"]
        assert (provenance["job"]["partition"], provenance["environment"]["CUDA_VISIBLE_DEVICES"]) == (device, gpu)
        assert provenance["job"]["id"].isdigit()


def test_a_history(slurm, repo):
    # With the stand-in for nsys, and SYNTHETIC traces.
    repo.configure("""
        scopes: {iteration: step}
        devices: [{name: small, slurm: {partition: small, time_limit: 10}}]
        workloads: [{name: w, command: sh app.sh}]
    """)
    for number, decode in enumerate((10, 10.001, 12)):
        trace = staged(decode=decode, steps=3).save(repo.tools / f"{number}.sqlite")
        repo.write("app.sh", f'cp {trace} "$STAND_IN_TRACE"')
        commit(repo)
    command = [sys.executable, "-m", "gpuledger", "history", "HEAD~2..HEAD", "--json", *map(str, RUN[1:])]
    answer = json.loads(subprocess.check_output(command, env=os.environ | slurm))
    head = repo.git("rev-parse", "HEAD").strip()
    assert {own["commit"] for own in answer["changes"]} == {head}
    assert [round(own["change"], 2) for own in answer["changes"] if own["path"] == ["step", "decode"]] == [0.2]
    assert [own["environment"]["SLURM_JOB_PARTITION"] for own in repo.new_captures()] == ["small"] * 9


@needs_mpi
def test_ranks_under_the_real_nsys(slurm, project):
    build_program(project.folder / "program")
    project.write(
        "work.py",
        """
        import os, nvtx
        with nvtx.annotate(os.environ["SLURMD_NODENAME"]):
            pass
    """,
    )
    # No --oversubscribe: the slots must come from SLURM.
    project.configure(f"""
        devices:
          - {{name: one, slurm: {{partition: small, time_limit: 10}}}}
          - {{name: two, slurm: {{partition: both, time_limit: 10, nodes: 2, tasks: 4}}}}
        workloads:
          - {{name: whole, command: {MPIRUN} --bind-to none -np 2 ./program, devices: one}}
          - {{name: mpi, command: ./program, launcher: {MPIRUN} --bind-to none -np 2, gpus: 1, devices: one}}
          - {{name: nodes, command: {sys.executable} work.py, launcher: srun, trace_ranks: [0, 3], devices: two}}
    """)
    done = project.run("gpuledger", *RUN, **slurm, **VARIABLES, GPULEDGER_NSYS=NSYS)
    assert done.returncode == 0, done.stdout
    assert [scope(project.analysis(f"{name}/one"), "step")["instances"] for name in ("whole", "mpi")] == [10, 10]
    across = project.analysis("nodes/two")
    assert [(own["rank"], own["rank_from"]) for own in across["job"]["ranks"]] == [(0, "trace"), (3, "trace")]
    assert {own["path"][0] for own in across["scopes"]} == {"first", "second"}
    jobs = subprocess.check_output(["squeue", "-h", "--states=all", "-o", "%k"], env=os.environ | slurm, text=True)
    assert jobs.count("rule_attribute_rank") == jobs.count("rule_analyse_ranks") == 4
