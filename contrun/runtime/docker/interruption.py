"""Tells an engine restart from a `docker stop`, for a container that ended without contrun asking."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

from contrun.runtime.docker.engine import answering, connect

_REMEMBERED = 256  # dockerd keeps this many events, in memory


def judge(
    container: str, events: Sequence[Mapping[str, Any]], live_restore: bool
) -> Literal["engine", "outside"] | None:
    """`events` are all that the engine remembers, so what is missing shows that it has restarted."""
    actions = {event["Action"] for event in events if event["Actor"]["ID"] == container}
    restarted = "start" not in actions and len(events) < _REMEMBERED
    # An engine that was killed stops its old containers when it comes back, and lists that as their end.
    if "die" not in actions or (restarted and not live_restore):
        return "engine"
    return "outside" if "kill" in actions else None


def interruption(endpoint: str | None, container: str) -> Literal["engine", "outside"] | None:
    # A new connection: an engine that is shutting down answers on old ones while it stops its containers.
    with answering("list its events"), connect(endpoint) as api:
        if hasattr(api, "stopped_by_user"):  # Podman, whose containers outlive its service
            return "outside" if api.stopped_by_user(container) else None
        live_restore = bool(api.info().get("LiveRestoreEnabled"))
        now = cast(int, time.time())  # a fraction is allowed, and the events of this second matter most
        return judge(container, list(api.events(1, now, decode=True)), live_restore)
