"""`history` and `bisect`: the commands that capture many commits."""
