"""An installation in which some of contrun's background processes can't import what they need."""

_HOOK = """
    import os, sys
    here = os.path.dirname(__file__)
    for name in os.listdir(here):
        if name in sys.orig_argv:
            with open(os.path.join(here, name)) as file:
                sys.modules[file.read()] = None
"""


class Breakage:
    """Make it before the first command, so that the dispatcher inherits it."""

    def __init__(self, contrun):
        self._folder = contrun.write("hook/sitecustomize.py", _HOOK).parent
        contrun.env["PYTHONPATH"] = str(self._folder)

    def spoil(self, process, module):
        (self._folder / f"contrun.supervise.{process}").write_text(module)

    def mend(self, process):
        (self._folder / f"contrun.supervise.{process}").unlink()
