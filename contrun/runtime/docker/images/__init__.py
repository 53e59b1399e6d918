"""Getting a run's image ready: pulls, builds, and the tags that hold them."""
