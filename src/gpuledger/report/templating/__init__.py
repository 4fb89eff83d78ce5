"""What the templates work with: their filters, and the layout of the Markdown that they write."""
