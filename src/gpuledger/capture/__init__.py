"""Runs a workload under a profiler, and records where and how it ran."""
