from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"


rule all:
    default_target: True
    input:
        TOP.path / INDEX,
        SESSION.stamps,
        SESSION.event_csvs,


include: "workflow/rules/capture.smk"
include: "workflow/rules/export.smk"
include: "workflow/rules/analyse.smk"
include: "workflow/rules/compare.smk"
include: "workflow/rules/publish.smk"
