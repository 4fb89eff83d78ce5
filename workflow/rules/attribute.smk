rule attribute:
    input:
        exported_run,
    output:
        figures="results/{workload}/{device}/raw/{run}/attribute-{key}/figures.json",
        ledger="results/{workload}/{device}/raw/{run}/attribute-{key}/ledger.parquet",
    log:
        "results/{workload}/{device}/raw/logs/attribute-{run}-{key}.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        target=untracked(target_of),
    script:
        "../scripts/attribute.py"
