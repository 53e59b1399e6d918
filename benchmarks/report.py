"""The size and opening time of a 30-day run's report: python -m benchmarks.report"""

import time
from statistics import median

from contrun.store.home import Home
from tests.rig.driver import Contrun
from tests.views.browser import Browser
from tests.views.month import month

OPENINGS = 5


def main():
    print("| 30-day run | samples on disk | report | written in | opens in (median, worst) |")
    print("|---|---|---|---|---|")
    with Contrun() as contrun, Browser() as browser:
        for cards in (1, 8):
            run, page = month(Home(contrun.home), time.time(), cards), contrun.project / f"{cards}.html"
            began = time.monotonic()
            contrun("report", run.id, "-o", page)
            written = time.monotonic() - began
            openings = [browser.open(page) for _ in range(OPENINGS)]
            assert not browser.errors and not browser.requests, (browser.errors, browser.requests)
            assert browser.value("document.querySelectorAll('canvas').length") == 10
            sizes = (f"{path.stat().st_size / 1e6:.1f} MB" for path in (run.path / "samples.jsonl", page))
            print(
                f"| {cards} GPU{'s' * (cards > 1)} | {' | '.join(sizes)} | {written:.1f} s "
                f"| {median(openings):.2f} s, {max(openings):.2f} s |"
            )


if __name__ == "__main__":
    main()
