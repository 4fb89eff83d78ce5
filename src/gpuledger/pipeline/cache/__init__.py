"""Decides whether a capture can be used again: compares the record of its inputs with the present."""
