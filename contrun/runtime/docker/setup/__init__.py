"""The `setup` step, and its cache."""
