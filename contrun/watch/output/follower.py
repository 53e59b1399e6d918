"""Following a job's output: whether it is new, how far the job has got, and whether its loss is NaN."""

import math
import re
from collections import deque
from collections.abc import Iterable
from typing import Literal

from contrun.watch.observed import Observed
from contrun.watch.output.progress import Reading, Source, counter, read_line
from contrun.watch.output.repeats import LONGEST_LINE, Repeats, is_about_waiting, plain
from contrun.watch.output.trainings import Trainings

_LINES_READ = 24  # of each batch: reading every line of a flood would cost more than the job's printing
_LINES_SEARCHED = 3000  # of a batch, when looking for one new line or for where NaN began
_LONGEST_SEARCHED = 64 << 10  # of one line, for the spec's pattern
_SIGNS_OF_PACE = 3
_BATCHES_FOR_PACE = 10

Headway = Literal["sure", "maybe"]
"""How well new output shows that the job gets on. It decides only whether to warn."""


class Output:
    """Fed the output in batches, it keeps the step and loss fields of an Observed up to date. No I/O."""

    def __init__(self, observed: Observed, pattern: str | None = None) -> None:
        self.observed = observed
        self.repeats = Repeats()
        self.nan_last: float | None = None
        self.longest_nan = 0.0  # of the streaks that the job came out of
        self._pattern = re.compile(pattern) if pattern else None
        self._mark: str | None = None
        self._counted = Reading()  # the last step found without the pattern, which may know the total
        self._partial = b""
        self._source = None if observed.step_source is None else Source(observed.step_source)
        self._advances = int(observed.position != observed.first_position)
        self._batches = 0
        self._main_loss = False
        self._trainings = Trainings(observed)
        self._headway: Headway | None = None
        self._side_counts: deque[tuple[int, int | None]] = deque(maxlen=8)
        self._rates: deque[tuple[float, int]] = deque(maxlen=120)

    def feed(self, data: bytes, now: float, *, after_gap: bool = False) -> bool:
        """Take the next bytes, and say whether they show progress. `after_gap`: some were skipped."""
        earliest, self.observed.log_read_at = self.observed.log_read_at or now, now
        if not data:
            return False
        lines = (self._partial + data).replace(b"\r", b"\n").split(b"\n")
        if len(lines) > 1 and (after_gap or lines[0] == self._partial):
            del lines[0]  # torn, or read already while it had no newline
        partial = lines.pop()
        # An unfinished line that only grows (a row of dots) is new output, however long it already is.
        grew = not lines and len(partial) > LONGEST_LINE
        self._partial = partial[-LONGEST_LINE - 1 :]
        lines.append(partial)  # a bar's newest state has no newline yet
        before = self.observed.position
        new = self._read(lines, now, earliest)
        if self._pattern:
            moved = self._match_pattern(lines, now)
            self._headway = "sure" if moved else self._headway
            return moved
        moved = bool(new) or grew or self.observed.position != before or self._any_new(lines, now)
        if moved:
            self._note_headway(new, stepped=self.observed.position != before)
        if moved and not self.observed.paced:
            self._batches += 1
            signs = max(self._advances + 1, self.repeats.count_shapes(new))
            self.observed.paced = signs >= _SIGNS_OF_PACE or self._batches >= _BATCHES_FOR_PACE
        return moved

    @property
    def counts_steps(self) -> bool:
        """Whether the job has shown a step that moves, and has steps left to take."""
        seen = self.observed
        last_step = seen.step is None or seen.step == seen.total
        last_epoch = seen.epoch is None or seen.epoch == seen.epochs
        return self._advances > 0 and not (last_step and last_epoch)

    def take_headway(self) -> Headway | None:
        """What the output has shown since the last call."""
        headway, self._headway = self._headway, None
        return headway

    def _note_headway(self, new: list[str], stepped: bool) -> None:
        if stepped:
            self._headway = "sure"
            return
        telling = [line for line in new if not is_about_waiting(line)]
        # An evaluation has a counter of its own, while a monitor's "queue 0/64" stays as it is.
        if counts := [one for one in map(counter, telling) if one and one not in self._side_counts]:
            self._side_counts += counts
            self._headway = "sure"
        elif (telling or not new) and not self.counts_steps:
            self._headway = self._headway or "maybe"

    def eta(self) -> float | None:
        """Seconds to the last step, at the recent rate."""
        seen = self.observed
        step, total = (seen.step, seen.total) if seen.step is not None else (seen.epoch, seen.epochs)
        if step is None or not total or len(self._rates) < 2:
            return None
        (began, first), (ended, last) = self._rates[0], self._rates[-1]
        left = total - step
        if seen.step is not None and seen.epoch is not None and seen.epochs and self._source != Source.LABEL:
            left += max(seen.epochs - seen.epoch, 0) * total
        return max(left, 0) * (ended - began) / (last - first) if last > first and ended > began else None

    def _read(self, lines: list[bytes], now: float, earliest: float) -> list[str]:
        new = []
        for line in map(plain, self._choose(lines)):
            if self.repeats.add(line, now):
                new.append(line)
                self._trainings.printed(line)
            if reading := read_line(line):
                if not self._pattern:
                    self._take_position(reading, now)
                elif reading.step is not None:
                    self._counted = reading
                self._take_loss(reading, now, earliest)
        return new

    def _choose(self, lines: list[bytes]) -> Iterable[bytes]:
        """The lines worth reading: the last ones, and those that may hold a first step or a loss."""
        lines = [line for line in lines[-_LINES_SEARCHED * 10 :] if line]
        if len(lines) <= _LINES_READ:
            return lines
        earlier, last = lines[:-_LINES_READ], lines[-_LINES_READ:]
        start = _LINES_SEARCHED // 10 if self._advances == 0 and self._batches < _BATCHES_FOR_PACE else 0
        losses = [line for line in earlier[start:] if b"oss" in line or b"OSS" in line]
        if self.observed.nan_since is None and any(b"nan" in line.lower() for line in losses[-3:] + last):
            return earlier[:start] + losses[-_LINES_SEARCHED:] + last
        return earlier[:start] + losses[-3:] + last

    def _any_new(self, lines: list[bytes], now: float) -> bool:
        """Whether one new line hides in a flood of repeats."""
        if len(lines) <= _LINES_READ:
            return False
        distinct = list(dict.fromkeys(lines))[-_LINES_SEARCHED:]
        return any(self.repeats.add(plain(line), now) for line in distinct)

    def _match_pattern(self, lines: list[bytes], now: float) -> bool:
        assert self._pattern is not None
        distinct = list(dict.fromkeys(reversed(lines)))[: _LINES_SEARCHED * 10]
        marks: list[str] = []
        # Until the first steps are known every line counts; later only the newest mark does.
        for line in distinct:
            group, text = min(self._pattern.groups, 1), plain(line, _LONGEST_SEARCHED)
            found = [one[group] for one in self._pattern.finditer(text)]
            marks += [mark for mark in reversed(found) if mark is not None]
            if marks and self.observed.paced:
                break
        moved = False
        for mark in reversed(marks):
            if mark != self._mark:
                self._mark, moved = mark, True
                self._batches += 1
                if mark.isascii() and mark.isdigit() and len(mark) < 19:
                    self._take_position(Reading(int(mark), source=Source.PATTERN), now)
        if self._counted.step == self.observed.step:
            self.observed.total = self._counted.total
        self.observed.paced |= self._batches >= _SIGNS_OF_PACE
        return moved

    def _take_position(self, reading: Reading, now: float) -> None:
        seen = self.observed
        if reading.epoch is not None:
            self._trainings.epoch_read(reading.epoch)
            if seen.first_epoch is None:
                seen.first_epoch = reading.epoch
            elif reading.epoch != seen.epoch:
                if seen.step is None:
                    self._advance(reading.epoch, now)
                elif seen.step == seen.total:
                    seen.step = 0
            seen.epoch, seen.epochs = reading.epoch, reading.epochs or seen.epochs
        if reading.step is None or reading.source is None or self._is_side_counter(reading):
            return
        another_bar = seen.loss is None and reading.total not in (None, seen.total)
        self._trainings.step_read(reading, reading.source == self._source and not another_bar)
        if reading.source != self._source or another_bar:
            # What counted before was start-up work, such as a bar over the data files.
            if self._source is None or reading.source >= self._source or not self._advances:
                seen.first_step = reading.step
            self._source, self._advances, seen.total = reading.source, 0, None
            seen.step_source = int(reading.source)
            self._rates.clear()
        elif reading.step != seen.step:
            self._advance(reading.step, now)
        seen.step, seen.total = reading.step, reading.total or seen.total

    def _is_side_counter(self, reading: Reading) -> bool:
        seen = self.observed
        if self._source is None or reading.source is None or self._advances == 0:
            return False
        if reading.source != self._source:
            return reading.source < self._source and reading.loss is None
        # An unlabelled evaluation bar inside the training bar.
        unfinished = seen.step is not None and seen.total is not None and seen.step < seen.total
        other_bar = reading.total not in (None, seen.total) and reading.loss is None
        return unfinished and other_bar and seen.loss is not None

    def _advance(self, count: int, now: float) -> None:
        self._advances += 1
        if self._rates and count < self._rates[-1][1]:
            self._rates.clear()
        if self._rates and self._rates[-1][0] == now:
            self._rates.pop()
        self._rates.append((now, count))

    def _take_loss(self, reading: Reading, now: float, earliest: float) -> None:
        if reading.loss is None or (self._main_loss and not reading.main_loss):
            return
        self._main_loss = reading.main_loss
        seen = self.observed
        if math.isfinite(reading.loss):
            if seen.nan_since is not None:
                self.longest_nan = max(self.longest_nan, now - seen.nan_since)
            seen.loss, seen.finite_at = reading.loss, earliest
            seen.nan_since = seen.nan_step = self.nan_last = None
            seen.nan_count, seen.nan_sustained = 0, False
            return
        if seen.nan_since is None:
            seen.nan_since, seen.nan_step = now, seen.step
        seen.nan_count += 1
        self.nan_last = now
