"""Who decides when and where a run starts: this host's own queue, or Slurm."""

import contrun.base  # noqa: F401 (a live process of release 0.1.0 hands over there)
