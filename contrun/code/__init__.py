"""The project's files: which of them belong to a run, their frozen copy, and each run's own copy of that."""
