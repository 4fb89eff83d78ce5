"""What every layer uses: errors, files, formatting and privacy."""
