"""Which Slurm job each active run has. It is kept out of the journal, which a node may be writing."""

from dataclasses import dataclass

from contrun.base.records import from_data, to_data
from contrun.store.durable import read_json, write_json
from contrun.store.run import Run


@dataclass(frozen=True)
class Ticket:
    job: str | None  # None until sbatch has answered
    submitted: float
    tasks: int = 1  # in its array
    renewals: int = 0  # jobs that were submitted for it because Slurm had dropped the one before


def read(run: Run) -> Ticket | None:
    data = read_json(run.home.cluster_folder / run.id)
    return from_data(Ticket, data) if data else None


def write(run: Run, ticket: Ticket, sync: bool = True) -> None:
    run.home.cluster_folder.mkdir(exist_ok=True)
    write_json(run.home.cluster_folder / run.id, to_data(ticket), sync=sync)


def discard(run: Run) -> None:
    (run.home.cluster_folder / run.id).unlink(missing_ok=True)
