rule compare:
    input:
        built_sides,
    output:
        receipt=COMPARED.built("compare", "{key}") / RECEIPT,
    log:
        COMPARED.log("compare", "{key}"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **SESSION.job("compare"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {output.receipt:q} {log:q}"
