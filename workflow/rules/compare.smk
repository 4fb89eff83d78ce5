# Comparisons of two targets, and their gates.


# A checkpoint, since what it finds can call for more runs, and for another look at them.
checkpoint compare:
    input:
        reports=reports_of_sides,
        added_runs=added_runs_of_sides,
    output:
        comparison=COMPARED.compared("{look}", "{key}") / COMPARISON,
    log:
        COMPARED.log("compare", "{look}", "{key}"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **COMPARISON_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/compare.py --plan {params.plan}"
        " --comparison {params.comparison} --look {wildcards.look} --log {log}"


rule publish_comparison:
    input:
        looks=looks_at_comparison,
        sides=checked_sides,
    output:
        comparison=update(str(COMPARED.path / COMPARISON)),
        report=report(
            update(str(COMPARED.path / COMPARISON_REPORT)),
            category="Comparisons",
            labels={"name": "{comparison}", "device": "{device}{variant}"},
        ),
        checked=COMPARED.checked,
    log:
        COMPARED.log("publish"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **COMPARISON_JOB,
    shell:
        "{params.python:q} {params.scripts:q}/publish.py --plan {params.plan}"
        " --comparison {params.comparison} --log {log}"


use rule published_file as published_summary with:
    input:
        checked=COMPARED.checked,
    output:
        update(str(COMPARED.path / SUMMARY)),
    log:
        COMPARED.log("published"),
    wildcard_constraints:
        comparison=one_of(SESSION.config.comparisons),
