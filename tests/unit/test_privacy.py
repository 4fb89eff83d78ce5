"""What is kept out of the files that people commit."""

import json
import shlex
import subprocess

import pytest

import gpuledger
from gpuledger.capture.profilers.nsys_flags import public_flags
from gpuledger.common.files import ignore
from gpuledger.pipeline.stages.public_commands import public_commands

from support import paths
from support.csv_reports import write_csv_reports


def published(project, line, options=""):
    for name in ("train.py", "conf/base.yaml", "pkg/main.py", "../beside"):
        project.write(name, "")
    project.configure(f"workloads: [{{name: w, command: {json.dumps(shlex.split(line))}, {options}}}]")
    return public_commands(next(iter(project.plan().targets.values())))["command"]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("x -p hush --wandb hush --token-hf=hush -phush --pin -hush", "x -p # --wandb # --token-hf=# -p# --pin -h#"),
        ("x --password 4829 --token=48 token=48 --max-tokens 48", "x --password # --token=# # --max-tokens 48"),
        ("x https://hooks.example.invalid/T0/hush hush aHVzaA== 1234567890123456", "x # # # #"),
        ("""sh -c 'run --n 2 --key hush' '{"n": 2}' MINE=hush""", "sh -c # # #"),
        ("TOKEN=hush python train.py", "# # train.py"),
        ("/opt/hush/bin/solver /home/ada/x ../beside /etc/passwd conf/hush conf/hush/../base.yaml", "solver # # # # #"),
    ],
)
def test_a_value_that_is_not_known_to_be_harmless_is_left_out(inside, line, shown):
    assert published(inside, line) == [word.replace("#", "<redacted>") for word in shown.split()]


@pytest.mark.parametrize(
    "line",
    [
        "python -u train.py --max-tokens 512 --lr=1e-3 --shift -2.5 --sizes 1,8,32 --amp true lr=3 -j8 -np 4 -- ''",
        "./train.py --config conf/base.yaml --data=conf -Iconf",
        "python -m pkg.main",
    ],
)
def test_options_numbers_booleans_and_paths_in_the_project_stay(inside, line):
    assert published(inside, line) == shlex.split(line)


def test_declared_parameters_stay_and_the_rest_can_be_opted_in(inside):
    line, declared = "x --dtype {dtype} --name mine /home/ada/x", "parameters: {dtype: fp16}"
    assert published(inside, line, declared) == ["x", "--dtype", "fp16", "--name", "<redacted>", "<redacted>"]
    assert published(inside, line, f"{declared}, publish_command: true")[2:] == ["fp16", "--name", "mine", "~/x"]


def test_flags_for_nsys():
    flags = ["-t", "cuda,osrt", "--sample=none", "-e", "A=hush", "--env-var=B=hush", "--duration=3"]
    assert public_flags(flags) == [*flags[:4], "<redacted>", "--env-var=<redacted>", "--duration=3"]


def staged(folder):
    subprocess.run("git init -q && git add -A", shell=True, cwd=folder, check=True)
    return subprocess.check_output(["git", "ls-files"], cwd=folder, text=True).split()


@pytest.mark.parametrize("own", ["notes.txt", "*\n!*\n"])
def test_our_ignore_rules_hold_beside_the_users(tmp_path, own):
    (tmp_path / "raw").mkdir()
    for name, text in {".gitignore": "!*", "raw/.gitignore": own, "raw/trace": ""}.items():
        (tmp_path / name).write_text(text)
    for _ in range(2):
        ignore(tmp_path / "raw", "*")
    assert (tmp_path / "raw/.gitignore").read_text() == f"{own.rstrip()}\n*\n"
    assert staged(tmp_path) == [".gitignore"]


def test_the_large_files_of_an_analysis_are_ignored(trace, analyze):
    trace.kernel("k")
    analyze(trace, perfetto=True)
    assert {name.rpartition(".")[2] for name in staged(analyze.out)} == {"json", "md", "svg"}


def test_a_range_that_is_named_after_a_url(trace, analyze):
    with trace.range("GET /v1?api_key=hush&n=2"), trace.range("lookup key=3"):
        trace.kernel("k")
    assert paths(analyze(trace))[-1] == ("GET /v1?api_key=<redacted>&n=2", "lookup key=3")


def test_routes_are_not_home_folders(trace, analyze):
    for name in ("GET /home/feed", "POST /home/cart", "read /home/ada/x"):
        with trace.range(name):
            trace.kernel("k")
    assert sorted(paths(analyze(trace))) == [("GET /home/feed",), ("POST /home/cart",), ("read ~/x",)]


@pytest.mark.parametrize("raw_names", [False, True])
@pytest.mark.parametrize("as_csv", [False, True])
def test_homes_in_range_and_kernel_names(trace, analyze, tmp_path, raw_names, as_csv):
    with trace.range("read /home/ada/data.bin"):
        for user in ("ada", "bob"):
            trace.kernel(f"void run<lambda at /home/{user}/k.cu:3>()")
    result = analyze(
        write_csv_reports(trace, tmp_path / "csv") if as_csv else trace, raw_names=raw_names, perfetto=True
    )
    assert paths(result) == [("read ~/data.bin",)]
    assert [(kernel["name"], kernel["count"]) for kernel in result["kernels"]] == [
        ("void run<lambda at ~/k.cu:3>()", 2)
    ]
    assert set(gpuledger.read_ledger(analyze.out)["name"]) == {"void run<lambda at ~/k.cu:3>()"}
    assert not [file for file in analyze.out.glob("*.*") if b"/home/ada" in file.read_bytes()]
