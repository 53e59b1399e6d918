"""`scripts/test --guest`: the tests that need another kernel, and a power cut.

Arguments go to pytest, except `power_cut`, which runs that alone.
"""

import sys

from tests.guest.power_cut import CUT
from tests.rig import images, versions
from tests.rig.guest import Guest
from tests.rig.system import cache_folder

DOCKER = "28"
# Beside this folder's, those that rest on what a cgroup counts, limits or freezes, or on reading a process.
SHARED_TESTS = (
    "tests/run/test_run_limits.py",
    "tests/diagnose/test_endings.py::test_a_worker_killed_for_memory_is_the_cause_though_its_parent_exits_1",
    "tests/diagnose/test_endings.py::test_full_shared_memory_is_not_a_full_disk_and_needs_more",
    "tests/checkpoint/test_commits.py::test_the_next_attempt_has_what_the_dead_container_held",
    "tests/watch/test_stacks.py::test_an_ordinary_user_sees_every_thread[3 by a helper]",
)


def main(arguments):
    # The guest has no network.
    versions.docker_programs(DOCKER)
    images.root_tar(images.PYTHON)
    env = {"CONTRUN_RIG_DOCKER": DOCKER, "CONTRUN_RIG_CACHE": cache_folder()}
    if arguments == ["power_cut"]:
        return _power_cut(env)
    pytest = [sys.executable, "-m", "pytest", "--verbose", "-p", "no:cacheprovider"]
    with Guest() as guest:
        failed = guest.run([*pytest, *(arguments or ("tests/guest", *SHARED_TESTS))], env | {"CI": "true"})
    return failed if arguments else _power_cut(env) or failed


def _power_cut(env):
    command = [sys.executable, "-m", "tests.guest.power_cut"]
    with Guest() as guest:
        if guest.run([*command, "before"], env, cut_at=CUT) is not None:
            return "the runs did not get as far as the power cut"
        return guest.run([*command, "after"], env)


sys.exit(main(sys.argv[1:]))
