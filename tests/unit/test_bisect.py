"""`gpuledger bisect` on real repositories, over a stand-in for the pipeline."""

import pytest


@pytest.fixture
def bisect(cli, commits):
    def run(good, *options, status=0):
        head, done = commits.head, cli("bisect", f"{good}..HEAD", *options, "--json", "--", "true")
        assert done.exit_code == status and commits.head == head, done.output
        return done.answer

    return run


def line_of(commits, *stages):
    return [commits.add(f"change {number}", **own) for number, own in enumerate(stages)]


GOOD, BAD, BROKEN = {}, {"decode": 12}, {"broken": True}


@pytest.mark.parametrize("at", [1, 6, 15])
def test_it_follows_the_stage_with_few_captures_and_ends_with_a_comparison(commits, bisect, cli, at):
    line = line_of(commits, *[GOOD] * at, *[BAD] * (16 - at))
    answer = bisect(line[0])
    assert (answer["first_bad"], answer["candidates"], answer["skipped"]) == (line[at], [line[at]], [])
    assert answer["followed"]["path"] == ["step", "decode"] and len(set(commits.captures)) <= 6
    assert answer["headline"].startswith(f"The first bad commit is {line[at][:12]} `change {at}`: `step.decode` +20.0%")
    assert "mostly in `step.decode` (+20.0%). Slower." in cli("show", answer["comparison"], "--json").answer["headline"]


def test_what_regressed_most_unless_a_gate_says_otherwise(commits, bisect):
    line = line_of(
        commits, GOOD, BAD, BAD | {"copies": 2}, BAD | {"copies": 2, "gemm": 30}, BAD | {"copies": 2, "gemm": 30}
    )
    answer = bisect(line[0])
    assert (answer["first_bad"], answer["followed"]["path"]) == (line[3], ["step", "forward"])
    for gate, at in (
        ("time+10%@decode", 1),
        ("transfer_count", 2),
        ("time+5%", 3),
        ("time+10%@*", 3),
        ("transfer_count@*", 2),
    ):
        assert bisect(line[0], "--fail-on", gate)["first_bad"] == line[at], gate
    answer = bisect(line[0], "--fail-on", "time+50%")
    assert (answer["first_bad"], answer["candidates"]) == (None, []) and "No gate fails" in answer["headline"]
    assert "did not record its peak" in bisect(line[0], "--fail-on", "peak_memory", status=2)["error"]


def test_no_regression_and_an_end_that_does_not_run(commits, bisect):
    line = line_of(commits, BAD, GOOD, GOOD)
    assert bisect(line[0])["headline"].startswith("No regression is proven") and set(commits.captures) == {
        line[0],
        line[2],
    }
    assert commits.add(broken=True)[:12] in bisect(line[0], status=3)["error"]


def test_a_broken_commit_is_skipped_and_is_a_candidate_only_beside_the_step(commits, bisect):
    line = line_of(commits, GOOD, GOOD, GOOD, BROKEN, GOOD, BAD, BAD)
    answer = bisect(line[0])
    assert (answer["first_bad"], answer["skipped"]) == (line[5], [line[3]])
    line = line_of(commits, GOOD, GOOD, BROKEN, BROKEN, BAD, BAD)
    answer = bisect(line[0])
    assert (answer["first_bad"], answer["candidates"], set(answer["skipped"])) == (None, line[2:5], set(line[2:4]))


def test_runs_are_added_where_a_commit_is_undecided(commits, bisect):
    noisy = GOOD | {"slowness": (1.3, 1.15, 1, 1, 1.002, 0.998, 1, 1.001, 1, 0.999, 1, 1)}
    line = line_of(commits, GOOD, GOOD, noisy, BAD, BAD)
    answer = bisect(line[0])
    assert answer["first_bad"] == line[3] and answer["probes"][0]["outcome"] == "good"
    assert commits.captures.count(line[2]) > 6


def test_a_creep_has_no_first_bad_commit(commits, bisect):
    line = line_of(commits, *({"decode": 10 + n * 0.1} for n in range(13)))
    answer = bisect(line[0])
    assert answer["first_bad"] is None and answer["candidates"]


@pytest.mark.parametrize("culprit", ["branch", "main", "merge", "broken branch"])
def test_merges(commits, bisect, culprit):
    """The branch begins before the good end, where `load` was still slow."""
    commits.add(load=30)
    commits.project.git("checkout", "-qb", "topic")
    of_branch = {"branch": BAD, "merge": {"left": 1}, "broken branch": BAD}.get(culprit, GOOD)
    branch = [commits.add(file="topic", **own) for own in (GOOD, GOOD, of_branch, of_branch)]
    if culprit == "broken branch":
        branch.append(commits.add(file="topic", **BROKEN))
    commits.project.git("checkout", "-q", "main")
    good, of_main = commits.add(), {"main": BAD, "merge": {"right": 1}}.get(culprit, GOOD)
    main = [commits.add(**own) for own in (GOOD, of_main, of_main)]
    merge = commits.merge("topic")
    if culprit == "broken branch":  # which the merge mends
        commits.project.write("topic.json", '{"decode": 12}')
        commits.project.git("commit", "-qa", "--amend", "--no-edit")
        merge = commits.head
    commits.add(**of_main)
    answer = bisect(good)
    assert answer["first_bad"] == {"branch": branch[2], "main": main[1], "merge": merge}.get(culprit)
    assert culprit != "broken branch" or answer["candidates"] == [*branch, merge]


def test_a_branch_that_had_main_merged_into_it(commits, bisect):
    good = commits.add()
    commits.project.git("checkout", "-qb", "topic")
    branch = [commits.add(file="topic", **own) for own in (GOOD, BAD, BAD)]
    commits.project.git("checkout", "-q", "main")
    commits.add()
    commits.project.git("checkout", "-q", "topic")
    commits.merge("main")
    commits.project.git("checkout", "-q", "main")
    commits.merge("topic")
    assert bisect(good)["first_bad"] == branch[1]


def test_ends_that_were_cached_apart_are_captured_together(commits, bisect):
    line = line_of(commits, GOOD, GOOD)
    bisect(line[0])
    commits.add()
    commits.machine = {"load": 30}  # the machine has drifted since
    assert bisect(line[1])["headline"].startswith("No regression is proven")
