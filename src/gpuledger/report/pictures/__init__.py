"""SVG charts, and the timeline for Perfetto."""
