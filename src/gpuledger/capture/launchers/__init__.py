"""Workloads that are more than one command: a job with ranks, and a server with its load."""
