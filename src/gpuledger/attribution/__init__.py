"""Turns a Trace into a Ledger: every operation booked to the scope that launched it."""
