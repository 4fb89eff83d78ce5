"""Rules that name what bounds a workload, each with the most wall-clock time that a fix could save."""
