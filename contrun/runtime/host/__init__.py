"""The host runtime: a job as a plain process tree."""
