import pytest

from contrun.gpu.cards import Card
from contrun.gpu.compat import jit_warning, support


def card(capability):
    return Card("GPU-0", 0, "the card", capability)


@pytest.mark.parametrize(
    ("image", "driver", "capability", "level", "fix"),
    [
        ("8.0.61", "12.2", (6, 1), "native", ""),
        ("8.0.61", "12.2", (3, 5), "native", ""),
        ("8.0.61", "12.2", (7, 0), "jit", "CUDA 9.0 or later"),
        ("10.0.130", "12.2", (7, 5), "native", ""),
        ("10.0.130", "12.2", (8, 6), "jit", "tf1.15-ampere"),
        ("11.0", "12.2", (8, 9), "native", ""),
        ("11.4", "12.2", (9, 0), "jit", "CUDA 11.8 or later"),
        ("12.4.1", "12.8", (12, 0), "jit", "CUDA 12.8 or later"),
        ("12.4.1", "12.2", (8, 0), "native", ""),
        ("12.1", "11.8", (8, 0), "unsupported", "upgrade the NVIDIA driver"),
        ("10.2", "10.1", (7, 0), "unsupported", "CUDA 10.1 or older"),
        ("12.1", "12.2", (3, 7), "unsupported", "older than 12.0"),
        ("13.0", "13.0", (7, 0), "unsupported", "older than 13.0"),
        ("14.0", "14.0", (15, 0), "unknown", ""),
        ("8.0", None, None, "unknown", ""),
        (None, "12.2", (8, 0), "unknown", ""),
        ("latest", "12.2", (8, 0), "unknown", ""),
    ],
)
def test_support(image, driver, capability, level, fix):
    found = support(image, driver, card(capability))
    assert found.level == level and fix in found.fix
    assert ("allow_unsupported" in found.fix) == (level == "unsupported")


def test_the_jit_warning_tells_of_the_wait_the_risk_and_the_way_out():
    assert jit_warning("8.0.61", "12.2", [card((6, 1))]) is None
    text = jit_warning("8.0.61", "12.2", [card((6, 1)), card((8, 6))])
    assert all(part in text for part in ("8.6", "30 minutes", "wrong", "tf1.15-ampere"))
