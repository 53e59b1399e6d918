"""Keeping what a job writes inside its container, as a commit or as a copy."""
