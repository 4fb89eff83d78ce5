rule attribute:
    input:
        exported_run,
    output:
        figures=RAW + "/{run}/attribute-{key}/figures.json",
        ledger=RAW + "/{run}/attribute-{key}/ledger.parquet",
    log:
        RAW + "/logs/attribute-{run}-{key}.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        target=untracked(target_of),
    script:
        "../scripts/attribute.py"
