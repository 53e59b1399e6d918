"""Checkpoints: snapshots of a job's files, commits of its container, and the way back to them."""
