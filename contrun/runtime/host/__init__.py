"""The host runtime: a job as a plain process tree."""

import contrun.base  # noqa: F401 (a live process of release 0.1.0 hands over there)
