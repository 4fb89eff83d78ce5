from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"


rule all:
    default_target: True
    input:
        RESULTS / INDEX,
        GOALS.checked_results,
        GOALS.wanted_csvs,


include: "workflow/rules/capture.smk"
include: "workflow/rules/export.smk"
include: "workflow/rules/attribute.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/compare.smk"


onstart:
    SESSION.start()
