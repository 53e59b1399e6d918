"""Sizes, durations and times, to and from text."""

import re
import time

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(?:i?b?)|b)", re.IGNORECASE)
_SPAN = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_size(text: str) -> int:
    """Bytes in `16g`, `16GB` or `16 GiB`. Units are binary, as in Docker; a bare number is refused."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size: write a number and a unit, such as 512MB or 16GB")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1 << 10 * power))


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1h30m` or `2d`. A bare number is refused."""
    parts = text.strip()
    if not parts or _SPAN.sub("", parts):
        raise ValueError(f"{text!r} is not a duration: write a number and a unit, such as 90s, 1h30m or 2d")
    return sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(parts))


def format_size(size: float) -> str:
    """A size for people, such as `1.5GB`. `parse_size` reads it back, to three figures."""
    for unit in ("B", "KB", "MB", "GB"):
        if abs(size) < 999.5:
            return f"{size:.3g}{unit}"
        size /= 1024
    return f"{size:.1f}TB"


def format_duration(seconds: float) -> str:
    """A duration for people, in its two largest units: `45s`, `3m20s`, `2d4h`."""
    if seconds < 10:
        return f"{round(max(seconds, 0), 1):g}s"
    whole = round(seconds)
    for large, small in (("d", "h"), ("h", "m"), ("m", "s")):
        count, rest = divmod(whole, int(_SECONDS[large]))
        if count:
            rest //= int(_SECONDS[small])
            return f"{count}{large}{rest}{small}" if rest else f"{count}{large}"
    return f"{whole}s"


def format_time(epoch: float) -> str:
    """ISO 8601 in UTC, to the millisecond."""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch)) + f".{int(epoch % 1 * 1000):03d}Z"
