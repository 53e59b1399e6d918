"""Ordinary Unix users, and an installation of contrun that they can read."""

import os
import pwd
import secrets
import shutil
import sys
import sysconfig
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.rig.engine import GROUP, socket_group
from tests.rig.images import pip
from tests.rig.system import REPO, accounts_locked, cached, call, need_root, program, scratch


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: Path
    python: Path

    @property
    def credentials(self):
        """Keyword arguments that make `subprocess` run a program as this user."""
        return {"user": self.uid, "group": self.gid, "extra_groups": list(self.groups)}

    @property
    def env(self):
        path = f"{self.python.parent}:/usr/local/bin:/usr/bin:/bin"
        return {"USER": self.name, "LOGNAME": self.name, "HOME": str(self.home), "PATH": path}


def _public(path):
    return all(folder.stat().st_mode & 0o001 for folder in path.parents)


def _install(prefix):
    """The checkout and its Python may lie under a folder that only root can enter, so copy them."""
    python = Path(sys.executable).resolve()
    packages = Path(sysconfig.get_path("purelib"))
    if not _public(python):
        python = Path("/usr/bin/python3")
        version = call(python, "-c", "import sys; print('%d.%d' % sys.version_info[:2])").strip()
        if version != sysconfig.get_python_version():
            lock = REPO / "requirements.lock"
            install = (*pip(), "install", f"--python-version={version}", "--no-deps", "-r", lock, "--target")
            packages = cached("packages", (version, lock.read_text()), lambda to: call(*install, to))
    call(python, "-m", "venv", "--without-pip", prefix)
    (site,) = prefix.glob("lib/python*/site-packages")
    wanted = [
        path for path in packages.iterdir() if "contrun" not in path.name or path.suffix == ".dist-info"
    ]
    link = ["--link"] if packages.stat().st_dev == site.stat().st_dev else []
    call("cp", "--archive", *link, *wanted, site)
    shutil.copytree(REPO / "contrun", site / "contrun")
    shutil.copytree(REPO / "images", site / "contrun/images", dirs_exist_ok=True)
    # The users can't write bytecode here themselves.
    call(prefix / "bin/python", "-m", "compileall", "-q", site / "contrun")
    shutil.copy(Path(sys.executable).with_name("py-spy"), prefix / "bin")
    script = prefix / "bin/contrun"
    script.write_text(f"#!{prefix}/bin/python\nfrom contrun.cli import main\nmain()\n")
    script.chmod(0o755)
    return prefix / "bin/python"


@contextmanager
def ordinary_users(count=2):
    """Users in the engines' group, with no other privilege. They are deleted on exit."""
    need_root("making users")
    folder, users = scratch("users"), []
    try:
        python = _install(folder / "venv")
        for _ in range(count):
            name, group = f"contrun-{secrets.token_hex(3)}", socket_group()
            with accounts_locked():
                # The password "*" matches nothing, yet sshd doesn't take the account for locked.
                call(
                    *(program("useradd", "passwd"), "--user-group", "--groups", GROUP, "--password", "*"),
                    *(
                        "--no-log-init",
                        "--create-home",
                        "--home-dir",
                        folder / name,
                        "--shell",
                        "/bin/sh",
                        name,
                    ),
                )
            entry = pwd.getpwnam(name)
            groups = tuple(os.getgrouplist(name, entry.pw_gid))
            assert group in groups
            users.append(User(name, entry.pw_uid, entry.pw_gid, groups, folder / name, python))
        yield users
    finally:
        for user in users:
            with accounts_locked():
                call(program("userdel", "passwd"), "--force", user.name)
        shutil.rmtree(folder, ignore_errors=True)
