"""What clusters bring: file systems without locks, lists of one scene, and `ulimit -v`."""

import errno
import os
import shutil
import sys

import cubes
import pytest

from somrpm import ResourceError
from somrpm._runtime.address_space import shortage_behind
from somrpm_cli.outputs import lock
from somrpm_cli.outputs.folder import OutputFolder


def refuse_locks(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_one_job_at_a_time_without_flock(tmp_path, monkeypatch, number):
    refuse_locks(monkeypatch, number)
    with OutputFolder(tmp_path, ()) as folder:
        with pytest.raises(ResourceError, match="another somrpm job"), OutputFolder(tmp_path, ()):
            pass
        folder.commit({})
    assert sorted(path.name for path in tmp_path.iterdir()) == [".somrpm.json", "metrics.json"]


def test_a_lease_that_nobody_renews_expires(run, somrpm, tmp_path, monkeypatch):
    """Its process lives, so all that tells is its age, as for a job on another host."""
    refuse_locks(monkeypatch, errno.ENOLCK)
    with OutputFolder(tmp_path / "live", ()) as folder:
        folder.write("half.tif", "half")
        left = shutil.copytree(folder.path, tmp_path / "left")
    cube = cubes.saved(tmp_path, cubes.materials())
    assert somrpm("run", cube, "-o", left, *cubes.small()).exit_code == 0
    assert cubes.contents(left).keys() == cubes.contents(run(cube)).keys()


def test_a_job_that_has_lost_its_lease_writes_nothing(tmp_path, monkeypatch):
    refuse_locks(monkeypatch, errno.ENOLCK)
    first, second = OutputFolder(tmp_path, ()).__enter__(), OutputFolder(tmp_path, ())
    (tmp_path / ".somrpm.lease").unlink()
    with second:
        with pytest.raises(ResourceError) as caught:
            first.commit({"job": 1})
        with pytest.raises(ResourceError, match="removed the unfinished files"):
            first.__exit__(None, caught.value, None)
        second.commit({"job": 2})
    assert cubes.metrics(tmp_path) == {"job": 2}


@pytest.mark.parametrize("pattern", ["out/{stem}", "out"])
def test_a_list_of_one_cube_has_a_summary(somrpm, run, tmp_path, pattern):
    cube = cubes.saved(tmp_path, cubes.materials())
    (scenes := tmp_path / "scenes.txt").write_text("cube.npy\n")
    options = "--list", scenes, "-o", tmp_path / pattern, *cubes.sets(cubes.PICTURE_ONLY)
    result = somrpm("apply", run(cube) / "model.npz", *options)
    assert result.exit_code == 0
    _, row = (tmp_path / "out/summary.csv").read_text().splitlines()
    assert row.startswith(f"{cube},") and ",1200," in row


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(
    ("kind", "megabytes", "codes"),
    [
        ("AS", 60, {4}), ("AS", 300, {4}), ("DATA", 200, {4}),
        *(
            pytest.param(kind, size, {0, 4} if size < 1000 else {0}, marks=pytest.mark.stress)
            for kind in ("AS", "DATA")
            for size in range(400, 1500, 50)
        ),
    ],
)  # fmt: skip
def test_a_limit_on_address_space(tmp_path, sample, kind, megabytes, codes):
    import resource

    def cap():
        resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (megabytes * 1_024_000,) * 2)

    result = cubes.process("run", sample, "-o", tmp_path, "-q", "--threads", 8, preexec_fn=cap)
    assert result.returncode in codes, result.stderr
    assert result.stderr.count("\n") == result.stderr.count("`ulimit -") == bool(result.returncode)


def test_only_a_shortage_is_called_one():
    assert "ulimit" in str(shortage_behind(RuntimeError("can't start new thread")))
    assert shortage_behind(KeyError("a bug")) is None
