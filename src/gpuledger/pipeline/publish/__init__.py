"""Copies results from raw/ to the committed part of results/, and labels those that are out of date."""
