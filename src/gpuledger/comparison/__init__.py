"""Before and after: exact changes in counts, a statistical verdict on time, and gates."""
