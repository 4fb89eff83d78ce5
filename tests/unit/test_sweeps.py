import re

import pytest

from gpuledger.common.errors import InputError
from gpuledger.pipeline.plan.variants import Variant

SWEEP = """
workloads:
  - name: w
    command: [sh, work.sh, '--batch={batch}', '{{other}}', '${batch}']
    env: {KIND: '{kind}'}
    parameters: {kind: [fp16, no], batch: [%s]}
    items: '{batch} * 128'
"""


def plan_of(project, text):
    project.configure(text)
    return project.plan()


def test_each_combination_is_a_target_with_keys_of_its_own(inside):
    two, three = (plan_of(inside, SWEEP % values) for values in ("1, 8", "32, 8, 1"))
    assert len(two.targets) == 4 and len({target.capture_key for target in three.targets.values()}) == 6
    assert all(target.keys == three.targets[name].keys for name, target in two.targets.items())
    target = two.targets["w/local/variants/batch-8_kind-no"]
    assert target.workload.command[2:] == ["--batch=8", "{{other}}", "${batch}"]
    assert (target.workload.env, target.settings.items) == ({"KIND": "no"}, 1024)
    assert [len(two.select([word])) for word in ("w", "w/local", target.name)] == [4, 4, 1]


def test_any_values_get_folders_of_their_own_and_secrets_stay_out():
    values = [
        "a",
        "A",
        "a b",
        "a/b",
        "a-b",
        "../x",
        "",
        "é",
        "è",
        "x" * 300,
        "x" * 301,
        "1e-3",
        "{a}",
        "at.0123456789ab",
    ]
    names = [Variant({"p": value}).name for value in values]
    assert len({name.lower() for name in names}) == len(values)
    assert all(len(name) < 100 and name.isascii() and "/" not in name for name in names)
    assert not any(re.search(r"(^|_)at\.[0-9a-f]{12}$", name) for name in names)  # or they would pass for a commit
    assert "hunter2" not in str((secret := Variant({"api_key": "hunter2"})).public_values) + secret.name


def test_swept_workloads_are_paired_by_value(inside):
    plan = plan_of(
        inside,
        """
        workloads:
          - {name: plain, command: sh work.sh}
          - {name: old, command: 'sh work.sh {n}', parameters: {n: [1, 2]}}
          - {name: new, command: 'sh work.sh {n} {m}', parameters: {n: [2, 3], m: [5, 6]}}
        comparisons: [{name: a, before: old, after: new}, {name: b, before: plain, after: old}]
        """,
    )
    pairs = [(job.before.variant.name, job.after.variant.name) for job in plan.comparisons.values()]
    assert pairs == [("n-2", "m-5_n-2"), ("n-2", "m-6_n-2"), ("", "n-1"), ("", "n-2")]


@pytest.mark.parametrize(
    ("workload", "cause"),
    [
        ("command: 'x {a}', parameters: {b: [1]}", "'b' is never used"),
        ("command: 'x {a}', parameters: {a: []}", "different values"),
        ("command: 'x {a}', parameters: {a: [1, 1]}", "different values"),
        ("command: 'x {a-b}', parameters: {a-b: 1}", "cannot name a parameter"),
        ("command: [x, {a}], parameters: {a: 1}", "quote them: '{a}'"),
        (f"command: 'x {{a}} {{b}}', parameters: {{a: {[*range(11)]}, b: {[*range(10)]}}}", "110 .* limit is 100"),
        ("command: 'x {a}', parameters: {a: [1, big]}, items: '{a}'", "not to 'big'"),
        *((f"command: x, items: '{items}'", "positive number") for items in ("0", "nan", "inf", "-1 * -1", "{a}")),
    ],
)
def test_a_bad_sweep(inside, workload, cause):
    with pytest.raises(InputError, match=cause):
        inside.target(workload)
