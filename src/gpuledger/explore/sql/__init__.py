"""`gpuledger query`: SQL over a result, with DuckDB."""
