"""Whether a job's stacks can be read, as `doctor` reports it."""

from collections.abc import Iterator

from contrun.base.finding import Finding
from contrun.errors import ContrunError
from contrun.runtime import traceable
from contrun.watch.stacks import pyspy


def stacks() -> Iterator[Finding]:
    try:
        pyspy.binary()
    except ContrunError as error:
        yield Finding.of("stacks", error, "warning")
        return
    if traceable.yama_scope():
        yield Finding.of("stacks", pyspy.refusal(), "note")
    else:
        yield Finding("stacks", "ok", "py-spy can read where a Python job hangs")
