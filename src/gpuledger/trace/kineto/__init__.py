"""Reads the JSON traces of the PyTorch profiler, whose tracing library is Kineto."""
