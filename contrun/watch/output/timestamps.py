"""Finding the times in a line, and telling those that a clock wrote from those that are the job's data."""

import re
import time
from functools import lru_cache

_CLOCK = r"(?<!\d)\d+:\d\d:\d\d(?:[.,:]\d+)?"
_TIMESTAMP = re.compile(
    rf"(?P<date>\d{{4}}[-/]\d\d[-/]\d\d|\d\d/\d\d/\d{{2,4}})(?:[ T_,-]{{1,3}}{_CLOCK})?"
    rf"|(?P<clock>{_CLOCK})|(?<=[\[<])\d\d:\d\d"  # clocks, and tqdm's elapsed and remaining times
    r"|(?<![\d.])(?P<epoch>(?:1[7-9]|2[0-2])\d{8})(?:\d{3})?(?:\.\d+)?(?!\d)"  # in seconds or milliseconds
    r"|^\[ *\d+\.\d{3,}\]"  # seconds since boot
)
# In a line about waiting, or in a bar, h:mm:ss is the time spent or left.
_STOPWATCH = re.compile(
    r"wait|still|retry|stuck|elapsed|remaining|\beta\b|uptime|━|\d<[\d?]|it \[", re.IGNORECASE
)

_HOUR = 3600
_ZONE_STEP = 900  # time zones differ by whole quarters of an hour
_CLOCK_SLACK = 120


def without_timestamps(line: str, now: float | None = None) -> str:
    """Given `now`, only times near it go: a backtest's dates are its progress."""
    if now is None:
        return _TIMESTAMP.sub("", line)
    return _TIMESTAMP.sub(lambda found: "" if _is_current(found, now) else found[0], line)


def _is_current(found: re.Match[str], now: float) -> bool:
    if found["date"]:
        return found["date"].replace("-", "/") in _dates(int(now // _HOUR))
    if found["epoch"]:
        return abs(int(found["epoch"]) - now) <= _HOUR
    if found["clock"] and not _STOPWATCH.search(found.string):
        minutes, seconds = found["clock"].split(":")[1:3]
        ahead = (int(minutes) * 60 + int(seconds[:2]) - now) % _ZONE_STEP
        return min(ahead, _ZONE_STEP - ahead) <= _CLOCK_SLACK
    return True


@lru_cache(maxsize=2)
def _dates(hour: int) -> frozenset[str]:
    """Each way to write a date that some time zone has within an hour of this one."""
    days = [time.gmtime((hour + offset) * _HOUR) for offset in (-13, 0, 15)]
    forms = ("%Y/%m/%d", "%y/%m/%d", "%m/%d/%Y", "%m/%d/%y", "%d/%m/%Y", "%d/%m/%y")
    return frozenset(time.strftime(form, day) for day in days for form in forms)
