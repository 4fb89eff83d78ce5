"""What the commands and the Snakemake rules do: runs, their paths and keys, the stages, and publishing."""
