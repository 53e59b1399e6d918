"""Runs on a terminal: `ps` and `top`."""
