"""One module for each question asked of a Ledger. None of them sees the trace."""
