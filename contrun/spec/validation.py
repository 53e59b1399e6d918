"""All that can be checked of a spec without Docker or a GPU."""

from collections.abc import Sequence

from contrun.code.select import Selection, select
from contrun.errors import ContrunError, NoAnswer
from contrun.spec.load import load_file
from contrun.spec.model import Plan
from contrun.spec.problems import Place, Problem, SpecError
from contrun.store.home import Home


def validate(path: str, overrides: Sequence[str] = ()) -> tuple[Plan, list[Selection]]:
    """The plan and the code that it would freeze. Code that can't be frozen counts as a problem."""
    plan = load_file(path, overrides)
    frozen = {spec.code: spec.volumes for spec in reversed(plan.specs)}
    try:
        return plan, [select(code, [Home().path], frozen[code]) for code in frozen if code and not code.live]
    except NoAnswer:
        raise
    except ContrunError as error:
        raise SpecError([Problem(Place(path), "code", error.message, error.fix or "")]) from None
