"""Only a live process of release 0.1.0 imports this. `contrun.base.upgrade` then has it hand over."""

import contrun.base  # noqa: F401
