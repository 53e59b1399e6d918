"""`contrun.Client`, from a program of the user's."""

import re

from tests.rig.system import REPO


def program(contrun, text):
    child = contrun.spawn([contrun.python, contrun.write("program.py", text)])
    out, err = child.communicate(timeout=180)
    assert child.returncode == 0, err.decode()
    return out.decode()


def test_submit_list_follow_stop_resume_and_remove(host_contrun):
    program(
        host_contrun,
        """
        import contrun

        client = contrun.Client()
        command = 'echo "lr $LR"; [ "$CONTRUN_ATTEMPT" = 2 ] || sleep 600'
        spec = {"runtime": "host", "command": command, "env": {"LR": 0}}
        (run,) = client.submit(spec, name="mine", overrides="env.LR=0.1")
        assert [one.id for one in client.inspect([run.id, "mine", run])] == [run.id]
        assert [one.id for one in client.runs()] == [run.id]
        assert next(client.logs("mine", follow=True)) == b"lr 0.1\\n"
        try:
            client.wait(run, timeout=0.1)
        except TimeoutError:
            pass
        else:
            raise AssertionError("it can't have ended")
        assert client.stop(run)[0].state == "stopped"
        client.resume(run.id[:6], overrides="env.LR=0.2")
        (ended,) = client.wait(run)
        assert (ended.state, [one.cause for one in ended.attempts]) == ("succeeded", ["stopped", "completed"])
        assert b"".join(client.logs(run, tail=1)) == b"lr 0.2\\n"
        assert client.runs() == [] and client.runs(all=True) == [ended]
        client.remove(run)
        assert client.runs(all=True) == []
        """,
    )


def test_mistakes_are_exceptions_with_a_fix(host_contrun):
    out = program(
        host_contrun,
        """
        import contrun

        client = contrun.Client()
        for call, argument in (
            (client.submit, {"comand": "true"}),
            (client.inspect, "nope"),
            (client.inspect, [7]),
            (lambda overrides: client.submit({}, overrides=overrides), {"env.A": 1}),
        ):
            try:
                call(argument)
            except contrun.ContrunError as error:
                print(isinstance(error, contrun.UsageError), repr(str(error)))
        """,
    )
    bad_spec, no_run, number, mapping = out.splitlines()
    assert "type int doesn" in number and "KEY=VALUE texts" in mapping
    assert bad_spec.startswith("True") and "command" in bad_spec
    assert no_run.startswith("False") and "contrun ps -a" in no_run


def test_the_example_in_the_docs_runs(host_contrun):
    (example,) = re.findall(r"```python\n(.*?)```", (REPO / "docs/api.md").read_text(), re.DOTALL)
    assert program(host_contrun, example).count("succeeded") == 2
