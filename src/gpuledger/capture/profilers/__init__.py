"""The profilers. `interface.py` says what a capture needs of one."""
