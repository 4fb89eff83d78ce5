"""The shapes, names and versions of the files that users keep."""
