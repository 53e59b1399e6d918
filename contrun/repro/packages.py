"""The Python packages of an image or of a host job, read from their metadata without importing any."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from contrun.deadline import within
from contrun.errors import ContrunError
from contrun.records import from_data, to_data
from contrun.runtime import image, sidecar
from contrun.runtime.engine import answering, connect, explanation
from contrun.runtime.job import Job
from contrun.store.durable import read_json, write_json
from contrun.store.home import Home
from contrun.store.locks import Lock

_DEADLINE = 60

# For Python 2.6 and later. It imports nothing that a file of the project could stand in for.
_LISTER = r"""
import os, sys
def fields(path):
    found = {}
    for line in open(path, "rb"):
        key, _, value = line.decode("ascii", "ignore").partition(":")
        if key in ("Name", "Version"):
            found.setdefault(key, value.strip())
        if len(found) == 2:
            return found["Name"], found["Version"]
sys.stdout.write("\npython\t%s\t%s\t%s\n" % (sys.version.split()[0], sys.prefix, sys.executable))
for folder in filter(os.path.isdir, sys.path):
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        continue
    for name in names:
        if name.endswith((".dist-info", ".egg-info", ".egg")):
            found = None
            for inner in ("/METADATA", "/PKG-INFO", "/EGG-INFO/PKG-INFO", ""):
                if not found and os.path.isfile(folder + "/" + name + inner):
                    try:
                        found = fields(folder + "/" + name + inner)
                    except IOError:
                        pass
            found = found or (name.rpartition(".")[0].split("-") + [""])[:2]
            sys.stdout.write("package\t%s\t%s\n" % tuple(found))
"""
_EACH = """
lister=$1; shift
export PYTHONDONTWRITEBYTECODE=1
nice=$(command -v nice)
for python in "$@" python python3 python2 {more}; do
    command -v "$python" >/dev/null && $nice "$python" -c "$lister" 2>/dev/null
done
echo end
"""
_IN_IMAGES = "/opt/*/bin/python /opt/*/envs/*/bin/python /venv/bin/python /root/*conda*/envs/*/bin/python"


@dataclass(frozen=True)
class Python:
    executable: str
    version: str
    packages: Mapping[str, str] = field(default_factory=dict)  # normalised name: version


def parse(output: str) -> tuple[Python, ...]:
    """One entry for each installation, however many names lead to it."""
    found: dict[tuple[str, str], Python] = {}
    packages: dict[str, str] = {}
    for line in output.splitlines():
        match line.split("\t"):
            case ["python", version, prefix, executable]:
                packages = {}
                found.setdefault((version, prefix), Python(executable, version, packages))
            case ["package", name, version]:
                # The first on Python's path is the one that gets imported.
                packages.setdefault(re.sub(r"[-_.]+", "-", name).lower(), version)
    return tuple(
        Python(one.executable, one.version, dict(sorted(one.packages.items()))) for one in found.values()
    )


def of_host_job(job: Job) -> tuple[Python, ...]:
    """Those on the job's PATH, after any that its command names or activates."""
    command = job.run.spec.command
    text = command if isinstance(command, str) else shlex.join(command)
    named = re.findall(r"(?<![^\s;&|('\"])([\w./~-]*/)?(python[\d.]*|activate)(?![^\s;&|)'\"])", text)
    first = [
        re.sub(r"^~", lambda _: job.run.private().environment.get("HOME", "~"), folder)
        + name.replace("activate", "python")
        for folder, name in named
    ]
    _, output = job.execute(["/bin/sh", "-c", _EACH.format(more=""), "sh", _LISTER, *first], _DEADLINE)
    return parse(output.decode(errors="replace"))


def _cache(home: Home, image_id: str) -> Path:
    return home.path / "cache" / "packages" / image_id.replace(":", "-")


def remembered(home: Home, image_id: str) -> tuple[Python, ...] | None:
    data = read_json(_cache(home, image_id))
    return None if data is None else tuple(from_data(Python, one) for one in data)


def of_image(home: Home, endpoint: str | None, image_id: str) -> tuple[Python, ...]:
    """Listed once for each image, in a container of its own: not even a sweep's runs do it twice."""
    lock = Lock.take(home.lock_folder(f"packages-{image_id[-16:]}"), _DEADLINE)
    try:
        if (known := remembered(home, image_id)) is not None:
            return known
        found = image.remembered(home, image_id) or image.find(home, endpoint, image_id)
        if found is None:
            raise ContrunError(f"the engine has no image {image_id}")
        listed = (
            within(_DEADLINE, "listing packages", lambda: _list(home, endpoint, found))
            if found.has_shell
            else ()
        )
        with suppress(OSError):
            _cache(home, image_id).parent.mkdir(exist_ok=True)
            write_json(_cache(home, image_id), to_data(listed), sync=False)
        return listed
    finally:
        if lock:
            lock.release(remove=True)


def _list(home: Home, endpoint: str | None, found: image.Image) -> tuple[Python, ...]:
    from docker.errors import APIError

    argv = ["/bin/sh", "-c", _EACH.format(more=_IN_IMAGES), "sh", _LISTER]
    # The engine removes it by itself, should this process be gone by the time it ends.
    settings = {"AutoRemove": True}
    try:
        with (
            answering("list an image's packages"),
            connect(endpoint) as api,
            sidecar.created(endpoint, found.id, argv, sidecar.labels(home.path), settings) as container,
        ):
            stream = api.attach(container, stream=True)
            api.start(container)
            output = b"".join(stream).decode(errors="replace")
    except APIError as error:
        raise ContrunError(f"can't list the image's packages: {explanation(error)}") from error
    if not output.endswith("end\n"):
        raise ContrunError("the listing of the image's packages was cut short")
    return parse(output)
