rule attribute:
    input:
        exported=RAW + "/{run}/export",
    output:
        figures=RAW + "/{run}/attribute/figures.json",
        ledger=RAW + "/{run}/attribute/ledger.parquet",
    log:
        RAW + "/logs/attribute-{run}.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        target=untracked(target_of),
        settings=lambda wildcards: target_of(wildcards).settings.model_dump_json(exclude={"expect"}),
        gpuledger=package_digest(),
    script:
        "../scripts/attribute.py"
