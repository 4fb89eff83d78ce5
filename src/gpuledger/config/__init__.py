"""The config file: its model, and reading it as people really save it."""
