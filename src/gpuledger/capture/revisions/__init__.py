"""Runs a workload as it is at a git revision, without touching the working tree."""
