"""All that can be checked of a spec without Docker or a GPU."""

from collections.abc import Sequence

from contrun.code.left_out import choose, secret_files, volumes
from contrun.code.select import Selection
from contrun.errors import ContrunError, NoAnswer
from contrun.spec.load import load_file
from contrun.spec.model import Plan
from contrun.spec.problems import Place, Problem, SpecError
from contrun.store.home import Home


def validate(path: str, overrides: Sequence[str] = ()) -> tuple[Plan, list[tuple[Selection, str]]]:
    """The plan and its code as `choose` gives it. Code that can't be frozen counts as a problem."""
    plan = load_file(path, overrides)
    frozen = {spec.code: spec for spec in reversed(plan.specs) if spec.code and not spec.code.live}
    reasons = {**volumes(plan.specs), **secret_files(plan.source, plan.notify)}
    try:
        return plan, [choose(spec, Home().path, reasons) for spec in frozen.values()]
    except NoAnswer:
        raise
    except ContrunError as error:
        raise SpecError([Problem(Place(path), "code", error.message, error.fix or "")]) from None
