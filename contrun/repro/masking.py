"""Keeps a run's secrets out of an archive. Each is overwritten with stars, so no size or offset changes."""

import gzip
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

from contrun.redact import SECRET_NAME, URL_PASSWORD, forms_of, secret_forms
from contrun.repro.streams import first_found
from contrun.spec.model import Spec
from contrun.store.run import Run

_URL_PASSWORD = re.compile(URL_PASSWORD.pattern.encode())
_LONGEST_URL = 800

# In code and weights a short value is likelier to be a word, and masking it would break them.
_SHORTEST_DECLARED, _SHORTEST_GUESSED = 8, 16


def looks_secret(name: str, value: str) -> bool:
    """Whether a variable that no `secrets` lists is one all the same."""
    return bool(
        SECRET_NAME.search(name) and re.fullmatch(rf"[^\s/]\S{{{_SHORTEST_GUESSED - 1},}}", value)
    ) and bool(re.search(r"\d", value))


def without_secrets(spec: Spec) -> Spec:
    """The spec with each token in its `env` turned into a secret, which the receiver's shell supplies."""
    names = [name for name, value in spec.env.items() if looks_secret(name, value)]
    return replace(
        spec,
        env={name: value for name, value in spec.env.items() if name not in names},
        params={name: value for name, value in spec.params.items() if name not in names},
        secrets=(*spec.secrets, *names),
    )


class Masker:
    def __init__(self, names: Mapping[str, str], urls: bool = False) -> None:
        """`names` gives the name of each secret text."""
        self._names = {os.fsencode(text): names[text] for text in sorted(names, key=len, reverse=True)}
        self._urls = urls
        self._reach = max([*map(len, self._names), _LONGEST_URL])
        self.found: set[str] = set()  # by the latest `stream`

    @classmethod
    def for_output(cls, run: Run) -> "Masker":
        """For logs and the journal, where masking too much does no harm."""
        return cls(secret_forms(run), urls=True)

    @classmethod
    def for_files(cls, run: Run, urls: bool = False) -> "Masker":
        """For what must still work afterwards."""
        private = run.private()
        variables = {**private.environment, **run.spec.env}
        values = {value: f"${name}" for name, value in variables.items() if looks_secret(name, value)}
        values |= {private.environment.get(name, ""): f"${name}" for name in run.spec.secrets}
        values |= dict.fromkeys(private.notify, "a `notify` URL")
        forms = {form: name for value, name in values.items() for form in forms_of(value)}
        return cls({form: name for form, name in forms.items() if len(form) >= _SHORTEST_DECLARED}, urls)

    def _mask(self, data: bytes) -> bytes:
        for text, name in self._names.items():
            if text in data:
                data = data.replace(text, b"*" * len(text))
                self.found.add(name)
        if self._urls and (masked := _URL_PASSWORD.sub(_stars_after_user, data)) != data:
            self.found.add("a URL's password")
            return masked
        return data

    def stream(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        self.found, held = set(), b""
        for block in blocks:
            data = self._mask(held + block)
            held = data[-self._reach :]
            yield data[: -self._reach]
        yield held

    def data(self, value: Any) -> Any:
        """JSON data with its texts masked. Masking it as text could hit a key or a number."""
        if isinstance(value, str):
            return self._mask(value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        if isinstance(value, Mapping):
            return {key: self.data(item) for key, item in value.items()}
        return [self.data(item) for item in value] if isinstance(value, list | tuple) else value

    def in_image(self, saved: Path) -> str | None:
        """The name of a secret that a saved image holds. An image can't be masked, as its id is its hash."""
        with tarfile.open(saved, "r:") as archive:
            for member in archive if self._names else ():
                if file := archive.extractfile(member) if member.isfile() else None:
                    packed = file.read(2) == b"\x1f\x8b"
                    file.seek(0)
                    if text := first_found(
                        cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file, self._names
                    ):
                        return self._names[text]
        return None


def _stars_after_user(match: re.Match[bytes]) -> bytes:
    # A password that the shell fills in, as in https://user:$TOKEN@host, is no secret.
    return match[0] if match[0][len(match[1]) :].startswith(b"$") else match[1].ljust(len(match[0]), b"*")
