# A checkpoint, since what it finds can call for more runs, and for another look at them.
checkpoint compare:
    input:
        built_sides,
    output:
        receipt=COMPARED.compared("{look}", "{key}") / RECEIPT,
    log:
        COMPARED.log("compare", "{look}", "{key}"),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        host=1,
    params:
        **SESSION.job("compare"),
    shell:
        "exec {params.python:q} {params.script:q} {params.job:q} {wildcards.look} {output.receipt:q} {log:q}"
