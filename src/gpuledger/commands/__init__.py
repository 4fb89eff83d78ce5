"""What each command does. The command line and the Python interface both call these."""
