# One failing workload or device must not cost the others their results.
keep-going: true
# A cancelled or pre-empted job is simply done again.
rerun-incomplete: true
