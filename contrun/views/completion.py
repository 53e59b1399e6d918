"""The runs that a shell offers for RUN."""

from contrun.store.durable import names_in
from contrun.store.home import Home


def run_names(start: str) -> list[str]:
    home = Home()
    run_ids = names_in(home.path / "runs") if start else home.active_ids()
    return [one for one in (*home.names(), *run_ids) if one.startswith(start)]
