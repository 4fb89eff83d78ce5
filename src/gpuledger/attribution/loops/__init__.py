"""Finds a program's loop when the user has not named it."""
