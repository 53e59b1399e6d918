"""Takes a run's secrets out of text that leaves its folder: a job may print them, or have them in argv."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from urllib.parse import quote

from contrun.store.run import Run

SECRET_NAME = re.compile(
    r"(?i)(?:^|_)(?:\w*KEY|TOKEN|SECRETS?|PASS(?:WORD|WD|PHRASE)?|CREDENTIALS?|AUTH)(?:_|$)"
)
_SURE_NAME = re.compile(r"(?i)(?:API|ACCESS|PRIVATE)_?(?:KEY|TOKEN)|SECRET|PASS[WP]|CREDENTIAL")
_SERVICE_TOKEN = re.compile(r"(?i)(?:HF|HUB|LAB|AUTH|BOT)_TOKEN")
# What a generator makes and a person doesn't: a long unbroken run, a UUID, or digits and capitals all over.
_RANDOM = re.compile(
    r"[A-Za-z0-9]{16}|[0-9a-fA-F]{4}-[0-9a-fA-F]{12}"
    r"|(?:(?=[a-z][A-Z]|[A-Z]{2}[a-z]|[0-9][A-Za-z]).+?){3}"
)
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


def secret_forms(run: Run, harmless: Collection[str] = ()) -> dict[str, str]:
    """The `$NAME` for each form of `secrets`, the `notify` URLs, and variables named like a key or token.

    Only the last kind is a guess, which the values in `harmless` are spared.
    """
    private, spec = run.private(), run.spec
    found = {
        value: f"${name}"
        for name, value in variables(run)
        if looks_secret(name, value) and value not in harmless
    }
    found |= dict.fromkeys(private.notify, "$NOTIFY_URL")
    found |= {private.environment.get(name, ""): f"${name}" for name in spec.secrets}
    return {form: name for value, name in found.items() for form in forms_of(value) if len(form) >= 4}


def variables(run: Run) -> Iterator[tuple[str, str]]:
    """Each variable and build argument that the run has, or was submitted with."""
    submitted, spec = run.record.spec, run.spec
    arguments = ((submitted.get("build") or {}).get("args", {}), spec.build.args if spec.build else {})
    for group in (run.private().environment, *arguments, submitted.get("env", {}), spec.env):
        yield from group.items()


def looks_secret(name: str, value: str) -> bool:
    """For a variable that wasn't declared a secret. SORT_KEY=accuracy and PAD_TOKEN=<pad> are none."""
    if not SECRET_NAME.search(name) or len(value) < 8 or value.startswith("/"):
        return False
    return bool(_SURE_NAME.search(name)) or len(value) >= 20 or bool(re.search(r"\d", value))


def likely_secret(name: str, value: str) -> bool:
    """A guess firm enough to change a spec or a file for. MODEL_KEY=resnet50_imagenet_v2 is none."""
    firm = _SURE_NAME.search(name) or _SERVICE_TOKEN.search(name) or _RANDOM.search(value)
    return looks_secret(name, value) and bool(firm)


def forms_of(value: str) -> set[str]:
    """A value as it may be printed: plain, in JSON, by Python, in a URL or a spec, or a line at a time."""
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= 16]
    quoted = quote(value, safe="", errors="surrogateescape")
    return {value, json.dumps(value)[1:-1], repr(value)[1:-1], quoted, value.replace("$", "$$"), *lines}
