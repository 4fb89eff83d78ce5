# One failing workload or device must not cost the others their results.
keep-going: true
# Jobs write whole files or none, so what a killed pipeline left behind is finished.
ignore-incomplete: true
# Snakemake's lock would outlast a killed pipeline. gpuledger holds one for each result, which does not.
nolock: true
