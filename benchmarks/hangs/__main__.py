"""Prints, as Markdown, what the watchdog made of each program. It exits 1 on a false kill or a miss."""

import argparse
import os
import sys
from contextlib import ExitStack, closing

from benchmarks.hangs.cases import KNOWN, UNSEEN, load
from benchmarks.hangs.renaming import renamed
from benchmarks.hangs.trial import cards_of, run_cases
from tests.rig import images
from tests.rig.driver import Contrun
from tests.rig.engine import Engine
from tests.rig.nvml import Nvml
from tests.rig.users import ordinary_users

_SETS = {"known": KNOWN, "unseen": UNSEEN}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hangs", description=__doc__)
    parser.add_argument("names", nargs="*", help="programs to run (default: all)")
    parser.add_argument("--set", choices=_SETS, help="only this set (default: both)")
    parser.add_argument("--patience", type=float, default=3, help="in seconds (default: 3)")
    parser.add_argument("--at-once", type=int, default=12, help="programs side by side (default: 12)")
    parser.add_argument(
        "--renamed", action="store_true", help="also run each with its functions, threads and files renamed"
    )
    parser.add_argument(
        "--host", action="store_true", help="on the host runtime, without those that need Docker"
    )
    parser.add_argument("--helper", action="store_true", help="as an ordinary user with `user: root` jobs")
    options = parser.parse_args()
    sets = {name: load(folder) for name, folder in _SETS.items() if options.set in (None, name)}
    if unknown := set(options.names) - {case.name for cases in sets.values() for case in cases}:
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    failed = False
    for title, cases in sets.items():
        cases = [case for case in cases if case.name in options.names or not options.names]
        cases = [case for case in cases if not (options.host and case.needs_docker)]
        cases.sort(key=lambda case: case.kind == "deadlock")  # the slowest first
        if not cases:
            continue
        results = _run(cases, options)
        print(f"## The {title} programs\n", *_tables(results, options.patience), sep="\n")
        print(f"\n{_summary(results, options.patience)}\n", flush=True)
        failed |= not all(map(_passed, results))
        if options.renamed:
            failed |= _differ(results, _run(list(map(renamed, cases)), options))
    return failed


def _run(cases, options):
    with ExitStack() as stack:
        engine, needs = None, {case.option("needs") for case in cases}
        if not options.host:
            given = os.environ.get("CONTRUN_RIG_ENGINE")
            engine = (Engine(given) if given else stack.enter_context(Engine.create())).load(images.PYTHON)
            if "tf" in needs:
                engine.load(images.TF14)
        if "torch" in needs:
            images.torch_folder()
        nvml = stack.enter_context(closing(Nvml(sum(len(cards_of(case)) for case in cases))))
        user = stack.enter_context(ordinary_users(1))[0] if options.helper else None
        contrun = stack.enter_context(Contrun(engine, user=user, env=nvml.env))
        if options.helper:
            contrun.defaults["user"] = "root"
        return run_cases(contrun, cases, options.patience, nvml, options.at_once)


def _passed(result):
    return result.verdict == "completed" if result.case.kind == "healthy" else result.noticed


def _verdict(result):
    expected = _passed(result) and result.case.verdict in (None, result.verdict)
    return result.verdict if expected else f"**{result.verdict}**"


def _tables(results, patience):
    yield "| hung program | verdict | time over patience | right line |\n|---|---|---|---|"
    for one in results:
        if one.case.kind != "healthy":
            line = {True: "yes", False: f"**no** {one.blamed or ''}", None: "none marked"}[one.right_line]
            ratio = f"{one.seconds / patience:.2f}" if one.seconds else ""
            yield f"| {one.case.name}: {one.case.what} | {_verdict(one)} | {ratio} | {line} |"
    yield "\n| healthy program | verdict |\n|---|---|"
    for one in results:
        if one.case.kind == "healthy":
            yield f"| {one.case.name}: {one.case.what} | {_verdict(one)} |"


def _summary(results, patience):
    healthy = [one for one in results if one.case.kind == "healthy"]
    hung = [one for one in results if one.case.kind != "healthy"]
    ended, noticed = sum(one.killed for one in hung), sum(one.noticed for one in hung)
    lines = [one.right_line for one in hung if one.right_line is not None]
    deadlocks = [one for one in hung if one.case.kind == "deadlock"]
    ratios = sorted(one.seconds / patience for one in deadlocks if one.seconds)
    parts = [
        f"{sum(one.killed for one in healthy)} of {len(healthy)} healthy programs falsely killed",
        f"{noticed} of {len(hung)} hangs ended ({ended}) or warned of ({noticed - ended})",
    ]
    if lines:
        parts.append(f"the right line in {sum(lines)} of {len(lines)} ({sum(lines) / len(lines):.0%})")
    if ratios:
        parts.append(
            f"{sum(ratio <= 1.5 for ratio in ratios)} of {len(deadlocks)} deadlocks ended within 1.5 times "
            f"the patience (median {ratios[len(ratios) // 2]:.2f}, longest {ratios[-1]:.2f})"
        )
    return f"With a patience of {patience:g} s: {'; '.join(parts)}."


def _differ(results, others):
    pairs = [(one, other) for one, other in zip(results, others, strict=True) if one.verdict != other.verdict]
    print(f"Renamed, {len(results) - len(pairs)} of {len(results)} get the same verdict.\n")
    for one, other in pairs:
        print(f"- {one.case.name}: {one.verdict}, but renamed {other.verdict}")
    return bool(pairs)


if __name__ == "__main__":
    sys.exit(main())
