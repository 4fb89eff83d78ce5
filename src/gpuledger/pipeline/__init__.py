"""What the Snakemake rules call: the plan of targets, and one function a stage."""
