"""Guesses whether a variable that wasn't declared a secret is one, from its name and its value."""

import re
from typing import Literal

_SECRET_WORD = re.compile(
    r"(?i)(?:^|_)(?:\w*KEY|TOKEN|SECRETS?|PASS(?:WORD|WD|PHRASE)?|CREDENTIALS?|AUTH)(?:_|$)"
)
# Also where it is run together with another word, as in PGPASSWORD. PWD alone is the shell's folder.
_SECRET_ENDING = re.compile(r"(?i)(?:PASS(?:WORD|WD|PHRASE)|SECRET|TOKEN|_PWD?)\d*$")
_SURE_NAME = re.compile(r"(?i)(?:API|ACCESS|PRIVATE)_?(?:KEY|TOKEN)|SECRET|PASS[WP]|CREDENTIAL|_PWD$")
_SERVICE_TOKEN = re.compile(r"(?i)(?:HF|HUB|LAB|AUTH|BOT)_TOKEN")
# What a generator makes and a person doesn't: a long unbroken run, a UUID, or digits and capitals all over.
_RANDOM = re.compile(
    r"[A-Za-z0-9]{16}|[0-9a-fA-F]{4}-[0-9a-fA-F]{12}"
    r"|(?:(?=[a-z][A-Z]|[A-Z]{2}[a-z]|[0-9][A-Za-z]).+?){3}"
)
# Values that code and messages hold for other reasons: `postgres`, `1234`, `keys/db.txt`.
COMMONPLACE = re.compile(r".{,5}|[a-z]{,8}|[A-Z]{,8}|\d{,8}|[a-z_.-]+(?:/[a-z_.-]+)+", re.DOTALL)


def looks_secret(name: str, value: str) -> bool:
    """For a variable that wasn't declared a secret. SORT_KEY=accuracy and PAD_TOKEN=<pad> are none."""
    if not (_SECRET_WORD.search(name) or _SECRET_ENDING.search(name)) or value.startswith("/"):
        return False
    if _SURE_NAME.search(name):
        return len(value) >= 8 or not COMMONPLACE.fullmatch(value)
    return len(value) >= 20 or (len(value) >= 8 and bool(re.search(r"\d", value)))


def _is_firm(name: str, value: str) -> bool:
    return bool(_SURE_NAME.search(name) or _SERVICE_TOKEN.search(name) or _RANDOM.search(value))


def basis_of(name: str, value: str) -> Literal["firm", "weak"]:
    return "firm" if _is_firm(name, value) and not COMMONPLACE.fullmatch(value) else "weak"


def likely_secret(name: str, value: str) -> bool:
    """A guess firm enough to refuse a spec for. MODEL_KEY=resnet50_imagenet_v2 is none."""
    return (
        bool(_SECRET_WORD.search(name))
        and len(value) >= 8
        and looks_secret(name, value)
        and _is_firm(name, value)
    )
