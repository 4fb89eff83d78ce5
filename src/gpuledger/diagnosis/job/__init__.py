"""A job with a report for each rank: a survey of all, each rank by itself, and then the whole."""
