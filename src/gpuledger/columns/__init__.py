"""Typed tables, and arithmetic on whole columns. Nothing here knows what a GPU is."""
