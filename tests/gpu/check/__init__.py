"""What `scripts/gpu-check` runs: trials of the contrun command on a real card."""
