"""Attribution and the figures built on it: pure functions on columns."""
