"""What a config asks for: targets, comparisons and runs, with their paths and cache keys."""
