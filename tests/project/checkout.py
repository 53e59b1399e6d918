"""A copy of the working tree as a fresh clone would have it."""

import os
import shutil

from tests.rig.system import REPO, call


def fresh_clone(folder):
    """A git repository in `folder` with today's files, committed or not, and nothing that git ignores."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in call("git", "-c", f"safe.directory={REPO}", *listing, cwd=REPO).split("\0")[:-1]:
        if os.path.lexists(REPO / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, folder / name, follow_symlinks=False)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost")
    call(*git, "init", "--quiet")
    call(*git, "add", "--all")
    call(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "The working tree")
    return folder
