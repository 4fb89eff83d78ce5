rule export:
    input:
        manifest_of,
    output:
        folder=directory("results/{workload}/{device}/raw/{run}/export-{key}"),
    log:
        "results/{workload}/{device}/raw/logs/export-{run}-{key}.log",
    wildcard_constraints:
        device=r"(?!(imported|synthetic)/)[\w.-]+",
    conda:
        CONDA_ENV
    resources:
        **export_resources(),
        host=1,
    params:
        target=untracked(target_of),
    script:
        "../scripts/export.py"


# A trace that exists already has no device to go back to.
rule export_existing:
    output:
        folder=directory("results/{workload}/{device}/raw/{run}/export-{key}"),
    log:
        "results/{workload}/{device}/raw/logs/export-{run}-{key}.log",
    wildcard_constraints:
        device="imported|synthetic",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        target=untracked(target_of),
    script:
        "../scripts/export.py"
