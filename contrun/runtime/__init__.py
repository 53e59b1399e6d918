"""Where a job runs. `protocol` says what a runtime is, and `docker` and `host` are the two."""
