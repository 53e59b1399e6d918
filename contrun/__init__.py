"""Run GPU experiments in pinned containers that outlive SSH, catch their own hangs and resume."""

from typing import TYPE_CHECKING, Any

from contrun.base.version import __version__ as __version__

if TYPE_CHECKING:
    from contrun.api.client import Client
    from contrun.api.info import AttemptInfo, CheckpointInfo, Progress, RunInfo
    from contrun.errors import ContrunError, UsageError


__all__ = ["AttemptInfo", "CheckpointInfo", "Client", "ContrunError", "Progress", "RunInfo", "UsageError"]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that each command pays only for what it needs."""
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module 'contrun' has no attribute {name!r}")
    module = "api.client" if name == "Client" else "errors" if name.endswith("Error") else "api.info"
    return getattr(import_module(f"contrun.{module}"), name)
