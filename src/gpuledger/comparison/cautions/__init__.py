"""The warnings of a comparison."""
