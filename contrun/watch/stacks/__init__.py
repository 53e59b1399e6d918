"""Where each of a job's threads stands."""
