"""Readers that turn SQLite and CSV exports into one Trace. Only this package knows Nsight's schema."""
