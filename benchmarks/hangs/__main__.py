"""Prints, as Markdown, what the watchdog made of each program. It exits 1 on a false kill or a miss."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from benchmarks.hangs.cases import HEALTHY, HUNG
from benchmarks.hangs.trial import PATIENCES, run_case
from tests.rig import images
from tests.rig.driver import Contrun
from tests.rig.engine import Engine
from tests.rig.nvml import Nvml
from tests.rig.users import ordinary_users


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hangs", description=__doc__)
    parser.add_argument("names", nargs="*", help="cases to run (default: all)")
    parser.add_argument("--patience", type=float, default=4, help="in seconds (default: 4)")
    parser.add_argument("--at-once", type=int, default=6, help="cases side by side (default: 6)")
    parser.add_argument(
        "--host", action="store_true", help="on the host runtime, without the cases that need Docker"
    )
    parser.add_argument("--helper", action="store_true", help="as an ordinary user with `user: root` jobs")
    options = parser.parse_args()
    known = [*HEALTHY, *reversed(HUNG)]  # the slowest first
    if unknown := set(options.names) - {case.name for case in known}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    cases = [case for case in known if case.name in options.names or not options.names]
    if options.host:
        cases = [case for case in cases if not (case.needs or case.keys or case.hold == "pause")]
    results = {result.case.name: result for result in _run(cases, options)}
    hung, healthy = ([results[one.name] for one in group if one.name in results] for group in (HUNG, HEALTHY))
    print("\n".join(_report(hung, healthy, options.patience)))
    return any(one.cause != "hang" for one in hung) or any(one.cause != "completed" for one in healthy)


def _run(cases, options):
    with ExitStack() as stack:
        engine = None
        if not options.host:
            given = os.environ.get("CONTRUN_RIG_ENGINE")
            engine = (Engine(given) if given else stack.enter_context(Engine.create())).load(images.PYTHON)
            if any(case.needs == "tf" for case in cases):
                engine.load(images.TF14)
        if any(case.needs == "torch" for case in cases):
            images.torch_folder()
        cards = {case.name: index for index, case in enumerate(one for one in cases if one.gpu)}
        nvml = stack.enter_context(closing(Nvml(len(cards))))
        user = stack.enter_context(ordinary_users(1))[0] if options.helper else None
        contrun = stack.enter_context(Contrun(engine, user=user, env=nvml.env))
        if options.helper:
            contrun.defaults["user"] = "root"
        with ThreadPoolExecutor(options.at_once) as pool:
            return list(
                pool.map(
                    lambda one: run_case(contrun, one, options.patience, nvml, cards.get(one.name)), cases
                )
            )


def _report(hung, healthy, patience):
    yield "| hung program | result | tier | threshold | time to verdict | ratio | right line |"
    yield "|---|---|---|---|---|---|---|"
    for one in hung:
        if one.cause != "hang":
            yield f"| {one.case.what} | **missed** ({one.cause or 'still running'}) | | | | | |"
            continue
        # Measured against the tier that the program should fall in, before any pace is learned.
        threshold = PATIENCES[one.case.tier] * patience
        tier = one.tier if one.tier == one.case.tier else f"**{one.tier}**"
        line = {True: "yes", False: f"**no** {one.blamed}", None: "no Python"}[one.right_line]
        timing = f"{threshold:g} s | {one.seconds:.1f} s | {one.seconds / threshold:.2f}"
        yield f"| {one.case.what} | caught | {tier} | {timing} | {line} |"
    yield "\n| healthy program | result |\n|---|---|"
    for one in healthy:
        words = {
            "completed": "finished",
            "hang": f"**falsely killed** ({one.tier})",
            "nan": "**falsely killed** (NaN)",
        }
        yield f"| {one.case.what} | {words.get(one.cause, f'**{one.cause}**')} |"
    caught = [one for one in hung if one.cause == "hang"]
    lines = [one.right_line for one in caught if one.right_line is not None]
    killed = sum(one.cause in ("hang", "nan") for one in healthy)
    yield (
        f"\nWith a patience of {patience:g} s: {len(caught)} of {len(hung)} caught, "
        f"{len(hung) - len(caught)} missed, {killed} of {len(healthy)} falsely killed; "
        f"the right line in {sum(lines)} of {len(lines)}."
    )


if __name__ == "__main__":
    sys.exit(main())
