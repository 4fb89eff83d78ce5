"""The analysis.json model, and what is rendered from it."""
