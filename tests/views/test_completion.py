"""The completion scripts, in the shells themselves."""

import pytest

from contrun.store.home import Home
from tests.rig.system import program
from tests.views.month import store
from tests.views.terminal import Terminal

SHELLS = {
    "bash": (["--norc"], 'eval "$(contrun completion bash)"'),
    "zsh": (["-f"], 'eval "$(contrun completion zsh)"'),
    "fish": (["--no-config"], "contrun completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_a_command_and_a_run(host_contrun, shell):
    store(Home(host_contrun.home), "dereverb")
    flags, line = SHELLS[shell]
    with Terminal(host_contrun, [program(shell, shell), *flags]) as terminal:
        terminal.press(f"{line}; echo loaded | tr a-z A-Z", "Enter")
        terminal.shows("LOADED")
        terminal.press("contrun repo", "Tab")
        terminal.shows("contrun report")
        terminal.press("der", "Tab")
        terminal.shows("contrun report dereverb")


def test_the_shell_defaults_to_the_login_shell(host_contrun):
    assert "compdef" in host_contrun("completion", env={"SHELL": "/bin/zsh"}).stdout
    assert "name your shell" in host_contrun("completion", env={"SHELL": "/bin/csh"}, code=2).stderr
