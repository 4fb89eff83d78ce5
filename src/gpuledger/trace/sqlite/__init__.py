"""The reader for `nsys export` SQLite files."""
