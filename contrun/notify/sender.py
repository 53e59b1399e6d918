"""The short-lived process that delivers one message through Apprise. The message comes on stdin."""

import json
import logging
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import apprise

from contrun.base.deadline import Background
from contrun.base.units import format_time
from contrun.errors import ContrunError, NoAnswer
from contrun.notify import config

DEADLINE = 90
_PAUSES = (2, 10, 30)
_REFUSAL_SECONDS = 3.0
_REMOVAL_SECONDS = 10.0
_REFUSED = "it refused the message or can't be reached"
_NO_ANSWER = "it gave no answer"

logging.getLogger("apprise").disabled = True  # its messages quote URLs and tokens


def service_of(url: str) -> apprise.NotifyBase | None:
    asset = apprise.AppriseAsset(
        app_id="contrun", app_desc="contrun", app_url="", image_url_mask="", image_url_logo=""
    )
    try:
        return apprise.Apprise.instantiate(url, asset=asset)
    except Exception:  # each of its plugins parses in its own way
        return None


def deliver(
    urls: Sequence[str], title: str, body: str, level: str, retry: bool = False
) -> Iterator[str | None]:
    """Send to all at once, and give for each None or what went wrong. `retry` applies to refusals."""
    from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_chain, wait_fixed

    def attempt(service: apprise.NotifyBase) -> str | None:
        began = time.monotonic()
        if apprise.Apprise(service).notify(body, title, level, apprise.NotifyFormat.TEXT):
            return None
        # After a slow failure the message may have arrived, so it isn't sent again.
        return _NO_ANSWER if time.monotonic() - began > _REFUSAL_SECONDS else _REFUSED

    def send(service: apprise.NotifyBase | None) -> str | None:
        if service is None:
            return "Apprise doesn't understand the URL"
        retrying = Retrying(
            retry=retry_if_result(lambda problem: problem == _REFUSED),
            wait=wait_chain(*map(wait_fixed, _PAUSES)),
            stop=stop_after_attempt(1 + len(_PAUSES) if retry else 1),
            retry_error_callback=lambda _: _REFUSED,
        )
        return retrying(attempt, service)

    def start(url: str) -> Background[str | None]:
        service = service_of(url)
        return Background("sending", lambda: send(service))

    deadline = time.monotonic() + DEADLINE
    for sending in list(map(start, urls)):
        try:
            yield sending.result(max(deadline - time.monotonic(), 0))
        except NoAnswer:
            yield _NO_ANSWER
        except Exception as error:
            yield f"Apprise raised {type(error).__name__}"


def _is_soon_removed(folder: Path) -> bool:
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    return not folder.exists()


def main() -> None:
    signal.alarm(DEADLINE + 30)  # for whatever no other deadline covers, such as a stalled home folder
    payload = json.load(sys.stdin)

    def log(text: str) -> None:
        print(f"{format_time(time.time())} {payload['run']} {'+'.join(payload['kinds'])}: {text}", flush=True)

    try:
        settings = config.load(Path(payload["config"]))
    except ContrunError as error:
        log(error.message)
        settings = config.Config()
    kinds = set(payload["kinds"])
    if settings.notify_on is not None and kinds.isdisjoint(settings.notify_on):
        return
    if payload["unless_removed"] and _is_soon_removed(Path(payload["unless_removed"])):
        return
    level = "failure" if "failure" in kinds else "success" if kinds == {"success"} else "warning"
    urls = list(dict.fromkeys([*payload["urls"], *settings.notify]))
    problems = deliver(urls, payload["title"], payload["body"], level, retry=True)
    for url, problem in zip(map(config.redact_url, urls), problems, strict=True):
        log(f"not sent to {url}: {problem}" if problem else f"sent to {url}")
