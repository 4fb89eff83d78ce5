"""Makes one analysis of a job that has a report for each rank, holding one rank's tables at a time."""
