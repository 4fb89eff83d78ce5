"""The reader for `nsys stats` CSV reports."""
