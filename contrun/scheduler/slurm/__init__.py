"""Runs through Slurm: the batch script, the supervisor inside an allocation, and the login side."""
