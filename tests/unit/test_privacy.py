"""What is kept out of the files that people commit."""

import shlex

import pytest

import gpuledger
from gpuledger.common.privacy import public_arguments

from support import paths
from support.csv_reports import write_csv_reports


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("--key=hush", "--key=#"),
        ("--wandb-key hush --lr 3", "--wandb-key # --lr 3"),
        ("--hfToken=hush --pass=hush --HF_TOKEN hush", "--hfToken=# --pass=# --HF_TOKEN #"),
        ("--auth u:hush -u me:hush", "--auth # -u me:#"),
        ("--password 'two hush words' --secret=a,hush", "--password # --secret=#"),
        ("--aws-access-key-id hush +trainer.logger.api_key=hush", "--aws-access-key-id # +trainer.logger.api_key=#"),
        ("-H 'Authorization: Bearer hush' -H 'X-Api-Key: hush'", "-H 'Authorization: #' -H 'X-Api-Key: #'"),
        ("'send Bearer hush now'", "'send Bearer # now'"),
        ("'https://h/v1?n=2&token=hush&m=3'", "'https://h/v1?n=2&token=#&m=3'"),
        ("""'{"api_key":"hush", "n": 2, "Password": "a\\"hush"}'""", """'{"api_key":#, "n": 2, "Password": #}'"""),
        ("https://u:hu/sh@h/x postgres://u:hu@sh@h:5432/db", "https://#@h/x postgres://#@h:5432/db"),
        ("https://hush@h/x", "https://#@h/x"),
        (
            """bash -c 'run --api-key hush --n 2; go --token="a hush" && x'""",
            "bash -c 'run --api-key # --n 2; go --token=# && x'",
        ),
        ("""sh -c 'curl -d "{\\"token\\": \\"hush\\"}" h'""", """sh -c 'curl -d "{\\"token\\": #}" h'"""),
        ("""python -c 'login(token="hush")'""", "python -c 'login(token=#)'"),
        ("--api-keys hush hush2 --n 2", "--api-keys # # --n 2"),
        ("""sh -c 'A="hush"; go --key=$(cat hush) x'""", "sh -c 'A=#; go --key=# x'"),
        ("""-c 'environ.setdefault("API_KEY", "hush")'""", """-c 'environ.setdefault("API_KEY", #)'"""),
        ("-e AWS_ID=hush,OMP_NUM_THREADS=2", "-e AWS_ID=#,OMP_NUM_THREADS=2"),
        ("""sh -c 'MINE="a hush" run'""", "sh -c 'MINE=# run'"),
        ("sh -c 'echo hush | docker login -u me'", "sh -c 'echo # | docker login -u me'"),
        ("""sh -c 'printf %s "a hush"|pull --password-stdin'""", "sh -c 'printf %s #|pull --password-stdin'"),
        ("login hf_Hush0123456789abcdefghijkl", "login #"),
        ("-I/home/ada/inc -L/Users/ada/lib file:///home/ada/x", "-I~/inc -L~/lib file://~/x"),
        ("--path=/opt:/nfs/home/ada/lib", "--path=/opt:~/lib"),
    ],
)
def test_secrets_and_homes_are_redacted(line, shown):
    assert public_arguments(shlex.split(line)) == [
        word.replace("#", "<redacted>") for word in shlex.split(shown, False)
    ]


@pytest.mark.parametrize(
    "line",
    [
        "--max-tokens 512 --max_new_tokens=64 --tokenizer gpt2 --token-budget 9 --num-keys 3",
        "--eos-token '</s>' --sort-key loss --forward-pass 2 --no-auth x.py --bypass 1 --author me --monkey 3",
        "--use-auth-token --batch 8",
        "sh -c 'echo hello | chat; login'",
        """bash -c 'run --max-tokens 512' '{"max_tokens": 512}' 'http://h:8000/a?max_tokens=5' lr=3""",
        "https://h/home/page data/home/x http://h:80/a@b python -u x.py",
    ],
)
def test_ordinary_options_stay_readable(line):
    assert public_arguments(shlex.split(line)) == shlex.split(line)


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
