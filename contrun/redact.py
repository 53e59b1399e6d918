"""Takes a run's secrets out of text that leaves its folder: a job may print them, or have them in argv."""

import json
import re
from collections.abc import Callable
from urllib.parse import quote

from contrun.store.run import Run

SECRET_NAME = re.compile(
    r"(?i)(?:^|_)(?:\w*KEY|TOKEN|SECRETS?|PASS(?:WORD|WD|PHRASE)?|CREDENTIALS?|AUTH)(?:_|$)"
)
_SURE_NAME = re.compile(r"(?i)(?:API|ACCESS|PRIVATE)_?(?:KEY|TOKEN)|SECRET|PASS[WP]|CREDENTIAL")
URL_PASSWORD = re.compile(r"(://[^\s/:@\"]{0,200}:)[^\s/@\"]{1,500}(?=@)")


def redactor(run: Run) -> Callable[[str], str]:
    """A function that writes `$NAME` for each secret's value, and `***` for a password in a URL.

    Apply it before cutting text short, or half a secret stays.
    """
    forms = secret_forms(run)
    longest_first = sorted(forms, key=len, reverse=True)

    def redact(text: str) -> str:
        for form in longest_first:
            text = text.replace(form, forms[form])
        return URL_PASSWORD.sub(r"\1***", text)

    return redact


def secret_forms(run: Run) -> dict[str, str]:
    """The `$NAME` for each form of `secrets`, the `notify` URLs, and variables named like a key or token."""
    private, spec = run.private(), run.spec
    variables = (private.environment, run.record.spec.get("env", {}), spec.env)
    found = {
        value: f"${name}" for group in variables for name, value in group.items() if looks_secret(name, value)
    }
    found |= dict.fromkeys(private.notify, "$NOTIFY_URL")
    found |= {private.environment.get(name, ""): f"${name}" for name in spec.secrets}
    return {form: name for value, name in found.items() for form in forms_of(value) if len(form) >= 4}


def looks_secret(name: str, value: str) -> bool:
    """For a variable that wasn't declared a secret. SORT_KEY=accuracy and PAD_TOKEN=<pad> are none."""
    if not SECRET_NAME.search(name) or len(value) < 8 or value.startswith("/"):
        return False
    return bool(_SURE_NAME.search(name)) or len(value) >= 20 or bool(re.search(r"\d", value))


def forms_of(value: str) -> set[str]:
    """A value as it may be printed: plain, in JSON, by Python, in a URL, or a line at a time."""
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= 16]
    quoted = quote(value, safe="", errors="surrogateescape")
    return {value, json.dumps(value)[1:-1], repr(value)[1:-1], quoted, *lines}
