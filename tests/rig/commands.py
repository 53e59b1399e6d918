"""Commands in the test's own process, on a run that the test supervises itself."""

from subprocess import CompletedProcess
from unittest import mock

from click.testing import CliRunner

from contrun.api.resume import resume
from contrun.cli import cli
from contrun.errors import ContrunError
from contrun.scheduler.local import spawn


def _no_dispatcher():
    return mock.patch.object(spawn, "start_dispatcher")


def command(run, *words, code=0, input=None):
    """Run it on the state folder of `run`, with no engine in reach. It must exit with `code`."""
    home = run.home.path
    env = {"CONTRUN_HOME": str(home), "CONTRUN_LOCK_DIR": f"{home}-locks"}
    env["DOCKER_HOST"] = f"unix://{home}/no-engine.sock"
    with _no_dispatcher():
        result = CliRunner().invoke(cli, list(map(str, words)), input, env)
    ended, said = result.exit_code, result.stderr
    if isinstance(result.exception, ContrunError):
        ended, said = result.exception.exit_code, f"{said}contrun: {result.exception}\n"
    elif result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    assert ended == code, result.stdout + said
    return CompletedProcess(words, ended, result.stdout, said)


def why(run, *flags):
    """Its text, as one line, so that wrapping doesn't matter."""
    return " ".join(command(run, "why", run.id, *flags).stdout.split())


def resumed(simulation, **options):
    """`contrun resume`, and then the simulation's `supervise`."""
    with _no_dispatcher():
        resume(simulation.run, **options)
    simulation.run = simulation.run.home.run(simulation.run.id)  # the old one remembers its spec
    return simulation.supervise()
