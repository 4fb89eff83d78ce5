"""A series of commits: the record of each, the steps in them, and the search for one."""
