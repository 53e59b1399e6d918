"""An exported archive is an ordinary one, and `import` refuses any that is damaged."""

import gzip
import io
import subprocess
import tarfile
from copy import copy as shallow_copy

import pytest

from contrun.errors import ContrunError
from contrun.repro import archive
from contrun.repro.importing import import_run
from contrun.store.home import Home
from tests.rig.driver import Contrun

# On one worker, so that the archive is made once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("members")]


@pytest.fixture(scope="module")
def members():
    """Those of a real archive, with a checkpoint, a link, and names that a list of hashes must escape."""
    with Contrun() as contrun:
        contrun.write("src/job.sh", "mkdir out; echo saved > out/state\n", 0o755)
        contrun.write("src/odd\\ name\n é", "x")
        (contrun.project / "src/link").symlink_to("job.sh")
        run = contrun.up(code="src", command="sh link", checkpoint={"paths": ["out"]})
        contrun.wait(run)
        contrun("export", run, "-o", "run.tar.gz")
        with tarfile.open(contrun.project / "run.tar.gz") as tar:
            return [(one, tar.extractfile(one).read() if one.isfile() else b"") for one in tar]


def packed(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for member, content in members:
            member = shallow_copy(member)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


def extra(members, name, kind=tarfile.REGTYPE, target=""):
    member = tarfile.TarInfo(name.replace("TOP", members[0][0].name.partition("/")[0]))
    member.type, member.linkname = kind, str(target)
    return member, b""


def resealed(members, change):
    """A well-formed archive whose files are `change(name, content)`."""
    data = io.BytesIO()
    with archive.packing(data, "contrun-a1", compress=False) as packer:
        for member, content in members:
            name = member.name.partition("/")[2]
            if member.issym():
                packer.link(name, member.linkname)
            elif member.isfile() and name not in (archive.SUMS, archive.LINKS):
                content = change(name, content)
                packer.file(name, len(content), [content], member.mode)
    return data.getvalue()


def test_the_archive_is_an_ordinary_one(members, host_contrun, tmp_path):
    subprocess.run(["tar", "x", "-C", tmp_path], input=packed(members), check=True)
    (top,) = tmp_path.iterdir()
    subprocess.run(["sha256sum", "--check", "--strict", "--quiet", archive.SUMS], cwd=top, check=True)
    assert (top / "checkpoint/files/job/out/state").read_text() == "saved\n"
    assert "command: sh link" in (top / "spec.yaml").read_text()
    repacked = subprocess.check_output(["tar", "cz", "-C", tmp_path, top.name])
    run = host_contrun("import", "-", input=repacked).stdout.strip()
    why = " ".join(host_contrun("why", run).stdout.split())
    assert f"`contrun restore {run} c1 --to DIR`" in why and "contrun path" not in why
    host_contrun("rerun", run, "-f")


def test_a_bad_archive_is_refused_and_nothing_is_written(members, host_contrun, tmp_path):
    def changed(file, old, new):
        return lambda name, content: content.replace(old, new) if name.endswith(file) else content

    def unsealed(change):
        return packed([(one, change(one.name, content)) for one, content in members])

    through_link = [
        extra(members, "TOP/code/out", tarfile.SYMTYPE, tmp_path),
        extra(members, "TOP/code/out/x"),
    ]
    cases = [
        (b"no archive", "not a tar archive"),
        (packed([extra(members, "notes.txt")]), "not made by `contrun export`"),
        (packed(members)[:5000], "cut short"),
        (packed(members[:-1]), "cut short"),
        (unsealed(changed("job.sh", b"saved", b"other")), "code/job.sh fails its hash"),
        (packed([one for one in members if "journal" not in one[0].name]), "journal.jsonl is missing"),
        (packed([extra(members, f"TOP/../../../../../../..{tmp_path}/x"), *members]), "outside"),
        (packed([extra(members, f"{tmp_path}/x"), *members]), "outside"),
        (packed([*through_link, *members]), "fails its hash"),
        (
            packed([extra(members, "TOP/code/h", tarfile.LNKTYPE, tmp_path / "x"), *members]),
            "not a plain file",
        ),
        (resealed(members, changed("job.sh", b"saved", b"other")), "not the code that the run recorded"),
        (resealed(members, changed("out/state", b"saved", b"other")), "fails its hash"),
        (resealed(members, changed(archive.HEAD, b'"id": "c1"', b'"id": "../c1"')), "id is damaged"),
        (resealed(members, changed(archive.HEAD, b'"name": "job"', b'"name": "../../x"')), "name"),
        (resealed(members, changed(archive.HEAD, b'"priority": 0', b'"priority": []')), "damaged"),
        (resealed(members, changed("journal.jsonl", b'"number": 1', b'"number": "../x"')), "damaged"),
        (resealed(members, changed(archive.HEAD, b'"format": 1', b'"format": 2')), "upgrade contrun"),
    ]
    assert cases[0][1] in host_contrun("import", "-", input=cases[0][0], code=1).stderr
    for data, expected in cases:
        with pytest.raises(ContrunError) as refusal:
            import_run(Home(host_contrun.home), io.BytesIO(data), "the archive")
        assert expected in str(refusal.value)
        assert not list(tmp_path.iterdir()) and not list(host_contrun.home.glob("*/*")), expected
    host_contrun("import", "-", input=resealed(members, lambda _, content: content))


def test_an_archive_cut_at_any_point_is_called_so(members, tmp_path):
    plain = packed(members)
    cases = [(data[:size], "cut short") for data in (plain, gzip.compress(plain)) for size in (2, 5, 40, 600)]
    cases += [(b"", "is empty"), (gzip.compress(b"some text"), "not a tar archive")]
    for index, (data, expected) in enumerate(cases):
        (tmp_path / str(index)).mkdir()
        with pytest.raises(archive.Damage, match=expected):
            archive.unpack(io.BytesIO(data), tmp_path / str(index))
