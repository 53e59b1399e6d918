"""What every layer may use: deadlines, processes, file trees, text and units. It knows nothing of runs."""

from contrun.base.upgrade import guard_imports

guard_imports()
