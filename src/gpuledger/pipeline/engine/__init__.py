"""All that touches Snakemake: the rules' input functions, resources, locks, and the frame of a script."""
