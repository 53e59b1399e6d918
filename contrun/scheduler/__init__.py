"""Who decides when and where a run starts: this host's own queue, or Slurm."""
