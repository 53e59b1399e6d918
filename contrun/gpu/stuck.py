"""Remembers probe children that the driver holds so fast that they can't be killed.

Without this, every `contrun gpus` on a wedged machine would leave one more behind.
"""

import os
from contextlib import suppress
from dataclasses import dataclass

from contrun.base.machine import Process, process_stat
from contrun.gpu.board import Board, default_folder


@dataclass(frozen=True)
class Stuck:
    child: Process
    indices: tuple[int, ...] = ()  # the cards that hold it; none if the driver itself does

    def lasts(self) -> bool:
        stat = process_stat(self.child.pid)
        if stat is None or stat.started != self.child.started:
            return False
        # A killed process looks like a zombie even while one of its threads is still in the driver.
        with suppress(OSError):
            return stat.state != "Z" or len(os.listdir(f"/proc/{self.child.pid}/task")) > 1
        return False


def remember(pid: int, indices: tuple[int, ...]) -> None:
    if child := Process.of(pid):
        with suppress(OSError):
            Board(default_folder()).post(Stuck(child, indices))


def recall() -> list[Stuck]:
    """Those of this user that are still there. Another's word could hide a healthy card from us."""
    board, found = Board(default_folder()), []
    with suppress(OSError):
        for notice in board.read(Stuck):
            if notice.mine and notice.this_boot and notice.body.lasts():
                found.append(notice.body)
            elif notice.mine:
                board.remove(notice.name)
    return found
