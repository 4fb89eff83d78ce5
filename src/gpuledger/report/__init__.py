"""Markdown, SVG, Perfetto and terminal output."""
