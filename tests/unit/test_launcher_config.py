"""How many ranks a launcher starts, and what they ask of SLURM."""

import shlex
from types import SimpleNamespace

import pytest
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import set_gres_string

from gpuledger.common.errors import InputError
from gpuledger.config.launchers import for_any_program, rank_count
from gpuledger.pipeline.engine.resources import capture_resources, export_resources
from gpuledger.pipeline.planning import load_plan


def target(workload, slurm=None, **device):
    devices = [{"name": "d", "slurm": slurm, **device}]
    return load_plan([], {"devices": devices, "workloads": [{"name": "w", "command": "app"} | workload]}).result("w/d")


@pytest.mark.parametrize(
    ("launcher", "count"),
    [
        ("mpirun -np 4", 4),
        ("/opt/mpi/bin/mpiexec.hydra -n 12 --bind-to core", 12),
        ("srun --ntasks=8", 8),
        ("srun -N2 --ntasks-per-node 4", 8),
        ("srun -n16", 16),
        ("torchrun --nproc_per_node=2", 2),
        ("python -m torch.distributed.run --nproc-per-node 3", 3),
        ("srun -n 2 torchrun --nnodes 2 --nproc-per-node 8", 16),
        ("torchrun --nproc 2", 2),
        ("torchrun --nnode=2 --nproc_per=3 --node-rank 1", 6),
        ("torchrun --nproc-per-node 8 --nproc_per_node 2", 2),
        ("torchrun --nnodes 2:2", 2),
        ("env PET_NNODES=2 PET_NPROC_PER_NODE=8 torchrun --nproc 4", 8),
        ("torchrun --nproc gpu", None),
        ("torchrun --nproc-per-node gpu", None),
        ("torchrun --nnodes 1:4", None),
        ("mpirun", None),
        ("my_launcher -n 3", None),
    ],
)
def test_counts(launcher, count):
    assert rank_count(shlex.split(launcher), None, None) == count


def test_torchrun_takes_its_defaults_from_the_environment(monkeypatch):
    monkeypatch.setenv("PET_NNODES", "2")
    assert target({"launcher": "torchrun", "env": {"PET_NPROC_PER_NODE": 4}}).size == 8


def test_torchrun_is_told_that_no_script_follows():
    assert for_any_program(["torchrun"]) == for_any_program(["torchrun", "--no-python"]) == ["torchrun", "--no-python"]
    assert for_any_program(["mpirun"]) == ["mpirun"]


@pytest.mark.parametrize(
    ("workload", "remedy"),
    [
        ({"launcher": "mpirun"}, "Add `ranks: N`"),
        ({"launcher": "mpirun -np 2", "trace_ranks": [2]}, "must lie below 2"),
        ({"launcher": "mpirun", "ranks": [0, 1]}, "`trace_ranks`"),
        ({"ranks": "true"}, "need a `launcher`"),
        ({"launcher": "mpirun -np 2", "metrics": [{"scope": "s"}]}, "Measure a run of a single rank"),
        ({"launcher": "mpirun -np 2", "trace_ranks": "0-1"}, r"such as \[0, 1\]"),
        ({"launcher": "mpirun -np 2", "command": "mpirun -np 2 app"}, "starts a launcher too"),
        ({"launcher": "torchrun", "command": "train.py"}, r"Write \[python, train.py"),
    ],
)
def test_mistakes(workload, remedy):
    with pytest.raises(InputError, match=remedy):
        target(workload)


class Resources(dict):
    __getattr__ = dict.get


@pytest.mark.parametrize(
    ("workload", "slurm", "flags"),
    [
        ({"command": "mpirun -np 2 app"}, {}, "--gpus=1 --nodes=1 --ntasks=2"),
        ({"launcher": "srun"}, {"nodes": 2, "tasks": 8}, "--gpus=8 --nodes=2 --ntasks=8"),
        ({"launcher": "mpirun -np 8", "gpus": 4}, {"nodes": 2}, "--gpus=4 --nodes=2 --ntasks=8"),
        ({"launcher": "srun torchrun --nnodes 2 --nproc-per-node 4"}, {"nodes": 2}, "--gpus=8 --nodes=2 --ntasks=2"),
        ({"launcher": "torchrun --nproc-per-node 4"}, {}, "--gpus=4 --nodes=1"),
        ({}, {"nodes": 2}, "--gpus=1 --nodes=1"),
    ],
)
def test_what_the_real_plugin_asks_of_sbatch(workload, slurm, flags):
    own = target(workload, slurm)
    resources = Resources(capture_resources(own, 60))
    job = SimpleNamespace(resources=resources, threads=1, name="capture")
    params = {"run_uuid": "u", "slurm_logfile": "l", "comment_str": "c", "account": "", "partition": "", "workdir": "."}
    words = (get_submit_command(job, params) + set_gres_string(job)).split()
    assert sorted(word for word in words if word.startswith(("--gpus", "--nodes", "--ntasks"))) == flags.split()
    assert ("mpi" in resources) == ("--ntasks" in flags)
    assert not {"mpi", "tasks", "nodes"} & export_resources(own).keys()
