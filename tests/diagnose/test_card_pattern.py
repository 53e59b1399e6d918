from contrun.diagnose.gpu_correlation import card_pattern
from contrun.store.outcome import Outcome
from contrun.store.state import Attempt


def on(cards, cause, rule="", **detail):
    return Attempt(1, 0, "host", "boot", tuple(cards), outcome=Outcome(cause, "", rule=rule, detail=detail))


def finding(*attempts, others=()):
    pattern = card_pattern("run", attempts, {"a": 0, "b": 1}, others)
    return pattern and pattern.finding


def test_a_fault_is_pinned_on_the_card_that_failed_among_those_of_a_run():
    assert "only on GPU 1," in finding(on("ab", "gpu_fault", gpu="b"), on("ac", "completed"))
    assert "no one card" in finding(on("ab", "gpu_fault", gpu="b"), on("ac", "gpu_fault", gpu="a"))


def test_other_runs_count_for_a_gpu_fault_but_not_for_a_crash():
    fault, crash = on("a", "gpu_fault"), on("a", "error", "gpu_kernel")
    assert "3 times, counting your other runs, always on GPU 0" in finding(fault, others=[fault, fault])
    assert "no one card" in finding(fault, others=[on("b", "gpu_fault")])
    assert finding(crash, others=[crash]) is None


def test_a_card_is_not_blamed_on_weak_evidence():
    assert finding(on("a", "nan"), on("a", "nan")) is None
    assert finding(on("a", "nan"), on("b", "completed")) is None
    assert finding(on("a", "gpu_fault", "gpu_detached"), on("b", "completed")) is None
    assert finding(on("a", "error", "exception"), on("a", "error", "exception"), on("b", "completed")) is None
    assert "only on GPU 0" in finding(on("a", "nan"), on("a", "nan"), on("b", "completed"))
