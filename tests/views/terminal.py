"""A real terminal to drive: a tmux server of its own, with one window."""

import os
import shlex
import subprocess

from tests.rig.polling import eventually
from tests.rig.system import program


class Terminal:
    """Runs `argv` as the driver's user would. Its window stays afterwards, showing `exit CODE`."""

    def __init__(self, contrun, argv, width=120, height=40, env=None):
        # A socket of its own, as the server of an earlier terminal may still be exiting.
        socket = contrun.root / f"tmux-{os.urandom(4).hex()}"
        self._tmux = [program("tmux", "tmux"), "-u", "-f", "/dev/null", "-S", str(socket)]
        inherited = {
            key: value
            for key, value in contrun.env.items()
            if key not in ("TMUX", "NO_COLOR", "COLUMNS", "LINES")
        }
        self._env = (
            inherited | {"LANG": "C.UTF-8", "COLORTERM": "truecolor", "SHELL": "/bin/sh"} | (env or {})
        )
        line = f'{shlex.join(argv)}; echo "exit $?"; exec sleep 600'
        self.tmux("new-session", "-d", "-x", width, "-y", height, "-c", contrun.project, line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")

    def tmux(self, *arguments):
        argv = [*self._tmux, *map(str, arguments)]
        return subprocess.run(argv, env=self._env, check=True, capture_output=True, text=True).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def screen(self, colours=False):
        return self.tmux("capture-pane", "-p", *["-e", "-N"] * colours)

    def shows(self, *texts):
        """Wait until the screen holds all of them, and return it."""

        def shown():
            screen = self.screen()
            assert all(text in screen for text in texts), screen
            return screen

        return eventually(shown, f"{texts} on the screen", interval=0.1)
