"""The stored checkpoints: their catalog, manifests, retention and removal."""
