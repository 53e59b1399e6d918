"""The user's own config file, which holds the notification settings for all their runs."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from contrun.errors import UsageError


class Config(NamedTuple):
    notify: tuple[str, ...] = ()  # Apprise URLs, which are secrets
    notify_on: tuple[str, ...] | None = None  # the kinds of news to send; None is all


def path(environment: Mapping[str, str]) -> Path:
    """By the submitter's environment, which a dispatcher started from elsewhere doesn't share."""
    folder = environment.get("XDG_CONFIG_HOME", "")
    if not os.path.isabs(folder):
        folder = os.path.join(environment.get("HOME") or os.path.expanduser("~"), ".config")
    return Path(folder, "contrun", "config.yaml")


def redact_url(url: str) -> str:
    """As much of a URL as may be shown."""
    scheme = re.match(r"[A-Za-z][A-Za-z0-9+]{0,19}://", url)
    return f"{scheme[0]}..." if scheme else "it has no ://"


def load(file: Path) -> Config:
    """A missing file is an empty one. No error quotes the file, as any line of it may be a secret."""
    example = "write `notify: [ntfy://my-topic]`, and perhaps `notify_on: [failure, hang]`"
    try:
        text = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return Config()
    except OSError as error:
        raise UsageError(f"can't read {file}: {error.strerror}", "make it a file that you can read") from None
    import yaml

    from contrun.notify.messages import KINDS

    try:
        data = yaml.load(text, yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{file}:{mark.line + 1}" if mark else file
        raise UsageError(f"{where} is not valid YAML", f"{example}; quote a URL that has ? or #") from None
    if not isinstance(data, dict):
        raise UsageError(f"{file} must hold keys with values", example)
    lists = {}
    for key, value in data.items():
        if key not in Config._fields:
            shown = f" {key!r}" if re.fullmatch(r"[\w-]{1,20}", key) else ""
            raise UsageError(f"{file} has an unknown key{shown}", example)
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise UsageError(f"{key} in {file} must be a list of text", example)
        lists[key] = tuple(filter(None, items))
    if not set(lists.get("notify_on", ())) <= set(KINDS):
        raise UsageError(f"notify_on in {file} has an unknown kind", f"choose from {', '.join(KINDS)}")
    return Config(**lists)
