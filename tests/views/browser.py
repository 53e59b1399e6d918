"""Headless Chromium, driven over its DevTools pipe, so it needs no driver and opens no port."""

import base64
import json
import os
import shutil
import signal
import subprocess
import time

from tests.rig.system import program, scratch

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe"
)


class Browser:
    """After `open`, `errors` holds what went to the console, and `requests` every other URL asked for."""

    def __init__(self):
        argv = [program("chromium", "chromium"), *_FLAGS.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
        self._profile = scratch("browser")
        self._process = subprocess.Popen(
            [
                "sh",
                "-c",
                'exec "$@" 3<&0 4>&1 </dev/null >/dev/null',
                "sh",
                *argv,
                f"--user-data-dir={self._profile}",
            ],
            env={**os.environ, "HOME": str(self._profile), "TMPDIR": str(self._profile)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._buffer, self._count, self._session, self._events = b"", 0, None, []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._process.stdin.close()
        self._process.stdout.close()
        shutil.rmtree(self._profile, ignore_errors=True)

    def _next(self):
        while b"\0" not in self._buffer:
            data = self._process.stdout.read1(1 << 20)
            assert data, "Chromium has ended"
            self._buffer += data
        message, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        self._count += 1
        session = {"sessionId": self._session} if self._session else {}
        self._process.stdin.write(
            json.dumps({"id": self._count, "method": method, "params": params, **session}).encode() + b"\0"
        )
        self._process.stdin.flush()
        while (message := self._next()).get("id") != self._count:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def open(self, path, width=1200, height=900, dark=False):
        """Return the seconds until the page was painted."""
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self._events, self._url, began = [], path.as_uri(), time.monotonic()
        self.call("Page.navigate", url=self._url)
        while not self._seen("Page.loadEventFired"):
            self._events.append(self._next())
        self.paint()
        return time.monotonic() - began

    def paint(self):
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def value(self, expression):
        found = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def mouse(self, kind, x, y, clicks=1):
        button = {} if kind == "Moved" else {"button": "left", "clickCount": clicks}
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **button)
        self.paint()

    def picture(self, path, **options):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot", **options)["data"]))

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    @property
    def errors(self):
        return self._seen(
            "Log.entryAdded",
            "Runtime.exceptionThrown",
            "Runtime.consoleAPICalled",
            "Page.javascriptDialogOpening",
        )

    @property
    def requests(self):
        urls = (one["request"]["url"] for one in self._seen("Network.requestWillBeSent"))
        return [url for url in urls if url != self._url and not url.startswith("data:")]
