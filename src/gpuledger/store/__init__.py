"""Writes a Ledger as Parquet tables, and reads it back."""
