"""Answers further questions about a result that is stored: `show`, `query` and `view`. Nothing here reads a trace."""
