"""Runs one program: its environment, its build, its time limit, and what its processes did."""
