"""`setup:`, run once in a container whose files then become the run's image."""

import os
import re
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contrun.code.select import select
from contrun.deadline import within
from contrun.errors import ContrunError
from contrun.repro import setup_shell, tags
from contrun.repro.setup_inputs import Inputs, find_inputs, in_work
from contrun.repro.streams import Chunks, first_found
from contrun.repro.transcript import Transcript
from contrun.runtime import environment, folders, image, sidecar
from contrun.runtime.engine import HOME_LABEL, ROLE_LABEL, answering, connect, explanation
from contrun.spec.model import WORK
from contrun.store.run import Run

if TYPE_CHECKING:
    from docker import APIClient

_READ_DEADLINE = 1800
_PROXY = re.compile(r"(?i)(?:https?|ftp|all|no)_proxy")
_LOOPBACK = re.compile(r"(?:^|[/@])(?:localhost|127\.|\[::1\])")
_SHORTEST_SECRET = 6


def set_up(run: Run, base_id: str, code: Path | None, transcript: Transcript) -> str:
    """The id of the image that the spec's `setup` makes of `base_id`, running it only if it never has."""
    spec, endpoint = run.spec, run.record.engine
    base = image.find(run.home, endpoint, base_id)
    if base is None or not base.has_shell:
        raise ContrunError("the image has no /bin/sh to run `setup`", "use `build` with a Dockerfile instead")
    workdir = folders.workdir(spec, base.workdir)
    try:
        paths, inputs = within(_READ_DEADLINE, "reading setup's files", lambda: _read(run, code, workdir))
    except OSError as error:
        raise ContrunError(f"can't read {error.filename}, which `setup` names: {error.strerror}") from error
    argv = setup_shell.argv(workdir, spec.setup or "")
    key = tags.digest(base_id, argv, inputs.files, inputs.settings(spec.env))
    tag = tags.tag_for(run.home, "setup", key)
    with tags.sole_maker(run.home, tag, transcript):
        if made := tags.image_id(endpoint, tag):
            transcript.say("Using the result of an earlier setup: same image, command and files")
            return made
        transcript.say(f"Running setup: {(spec.setup or '').strip()}")
        secrets = {name: value for name, value in inputs.settings(environment.secrets(run)).items() if value}
        with (
            answering("run setup"),
            connect(endpoint, None) as api,
            _container(api, run, base_id, tag) as box,
        ):
            if code:
                _copy_in(api, box, run, code, paths)
            env = {"DEBIAN_FRONTEND": "noninteractive", "PYTHONUNBUFFERED": "1", "CONTRUN_WORK": WORK}
            env |= {**_proxies(run), **spec.env, **secrets}
            _execute(api, box, argv, env, transcript)
            _refuse_stored(api, box, secrets)
            transcript.say("Saving the result of setup")
            repository, _, version = tag.partition(":")
            return str(api.commit(box, repository, version, conf=_settings(api, run, base_id))["Id"])


def _read(run: Run, code: Path | None, workdir: str) -> tuple[list[str] | None, Inputs]:
    """Which entries of the code `setup` gets (None for all), and what it depends on."""
    spec = run.spec
    if code is None or spec.code is None or not spec.code.live:
        return None, find_inputs(spec, code, None, workdir)
    try:
        chosen = select(spec.code, [run.home.path], spec.volumes)
    except ContrunError:  # a live folder may hold any amount of data
        inputs = find_inputs(spec, code, (), workdir)
        named = [path for path in in_work(inputs) if not (code / path).is_dir()]
        return named, inputs
    paths = [*chosen.folders, *chosen.files, *dict(chosen.links)]
    inputs = find_inputs(spec, code, paths, workdir)
    return sorted({*paths, *(path for path in in_work(inputs) if (code / path).is_file())}), inputs


@contextmanager
def _container(api: "APIClient", run: Run, base_id: str, tag: str) -> Iterator[str]:
    """A container that lives only while this process holds its stdin, so a kill leaves none behind."""
    from docker.errors import APIError, NotFound

    name, spec = tag.replace(":", "-"), run.spec
    # Read-only, as `setup` is root, and what it wrote there would be skipped along with it next time.
    volumes = [
        {**sidecar.bind(one.source, one.target, True), "Type": "volume" if one.named else "bind"}
        for one in spec.volumes
        if one.named or os.path.exists(one.source)
    ]
    scratch = {"Type": "volume", "Target": WORK, "VolumeOptions": {"NoCopy": True}}
    request = {
        "Image": base_id,
        "Entrypoint": ["/bin/sh", "-c", "read _"],
        "Cmd": [],
        "User": "0:0",
        "Env": ["NVIDIA_VISIBLE_DEVICES=void"],
        "OpenStdin": True,
        "StdinOnce": True,
        "AttachStdin": True,
        "Labels": {**sidecar.labels(run.home.path), ROLE_LABEL: "setup"},
        "HostConfig": {
            "AutoRemove": True,
            "NetworkMode": spec.network if spec.network not in (None, "none") else "default",
            "Mounts": [*([] if any(one["Target"] == WORK for one in volumes) else [scratch]), *volumes],
        },
    }

    def remove() -> None:
        """Also waits out a removal that the engine has begun by itself."""
        with suppress(NotFound):
            for _ in range(600):
                with suppress(APIError):
                    api.remove_container(name, v=True, force=True)
                api.inspect_container(name)
                time.sleep(0.1)

    remove()
    try:
        box = api.create_container_from_config(request, name)["Id"]
        with closing(api.attach_socket(box, {"stdin": 1, "stream": 1})):
            api.start(box)
            yield box
    except APIError as error:
        raise ContrunError(
            f"Docker could not run `setup`: {explanation(error)}", "run `contrun doctor`"
        ) from error
    finally:
        remove()


def _copy_in(api: "APIClient", box: str, run: Run, code: Path, paths: Sequence[str] | None) -> None:
    mounted = [inside for one in run.spec.volumes if (inside := folders.under_work(one.target))]
    if "." in mounted:
        return

    def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return None if any(f"{entry.name}/".startswith(f"{one}/") for one in mounted) else entry

    with tempfile.TemporaryFile(dir=run.home.path / "cache") as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path in sorted(os.listdir(code)) if paths is None else paths:
                archive.add(code / path, path, recursive=paths is None, filter=as_root)
        file.seek(0)
        api.put_archive(box, WORK, file)


def _proxies(run: Run) -> dict[str, str]:
    """Those of Docker's client configuration, or else the submitter's where a container can reach them."""
    from docker.utils.config import load_general_config
    from docker.utils.proxy import ProxyConfig

    configured = load_general_config().get("proxies", {}).get("default", {})
    own = {
        name: value
        for name, value in os.environ.items()
        if _PROXY.fullmatch(name)
        and (name.lower() == "no_proxy" or run.spec.network == "host" or not _LOOPBACK.search(value))
    }
    return own | {name: str(url) for name, url in ProxyConfig.from_dict(configured).get_environment().items()}


def _execute(
    api: "APIClient", box: str, argv: list[str], env: Mapping[str, str], transcript: Transcript
) -> None:
    # The variables of an exec show in no `docker inspect`, and a commit doesn't take them.
    before = _work_files(api, box)
    execution = api.exec_create(box, argv, environment=dict(env))["Id"]
    for output in api.exec_start(execution, stream=True):
        transcript.feed(output)
    while (state := api.exec_inspect(execution))["Running"]:
        time.sleep(0.1)
    if state["ExitCode"] != 0:
        raise ContrunError(
            f"`setup` failed with exit code {state['ExitCode']}{':' if transcript.last_lines() else ''}"
            f"{transcript.last_lines()}",
            "correct `setup` and submit again; it runs as root, with no GPU and with volumes read-only",
        )
    if new := sorted(_work_files(api, box) - before):
        transcript.say(
            f"Note: setup wrote {new[0]}{f' and {len(new) - 1} more' if new[1:] else ''} in its scratch copy "
            "of the code, which the job won't see. If the job needs that, make it in `command`, or under /opt"
        )


def _work_files(api: "APIClient", box: str) -> set[str]:
    listing = f"find {WORK} -xdev -type f ! -name '*.pyc' ! -path '*.egg-info/*' 2>/dev/null"
    output = api.exec_start(api.exec_create(box, ["/bin/sh", "-c", listing])["Id"])
    return set(output.decode(errors="replace").splitlines())


def _refuse_stored(api: "APIClient", box: str, secrets: Mapping[str, str]) -> None:
    values = {os.fsencode(value): name for name, value in secrets.items() if len(value) >= _SHORTEST_SECRET}
    if not values:
        return
    changed = {change["Path"] for change in api.diff(box) or ()}
    with tarfile.open(fileobj=Chunks(api.export(box)), mode="r|") as archive:
        for entry in archive:
            file = archive.extractfile(entry) if entry.isfile() and f"/{entry.name}" in changed else None
            if file and (value := first_found(file, values)):
                raise ContrunError(
                    f"`setup` stored the secret {values[value]} in /{entry.name}, and so in the image",
                    "remove that file at the end of `setup`, or log in as part of `command`",
                )


def _settings(api: "APIClient", run: Run, base_id: str) -> dict[str, Any]:
    """The base image's settings. A commit takes any that are left out from the container."""
    base = api.inspect_image(base_id)
    config = base.get("Config") or {}
    return {
        "Entrypoint": config.get("Entrypoint") or [],
        "Cmd": config.get("Cmd") or [],
        "User": config.get("User") or "",
        "Env": config.get("Env") or [],
        "Labels": {
            HOME_LABEL: str(run.home.path),
            ROLE_LABEL: "",
            tags.BASE_LABEL: base_id,
            tags.BASE_DIGESTS_LABEL: " ".join(base.get("RepoDigests") or ()),
        },
    }
