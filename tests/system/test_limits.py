import errno
import os

import pytest

import purejaxppo as pp
from purejaxppo.system import files, limits

GB = 2**30


@pytest.fixture
def container(tmp_path, monkeypatch):
    def mount(membership, contents):
        for name, text in {"proc/self/cgroup": membership, **contents}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "PROC", tmp_path / "proc")
        monkeypatch.setattr(limits, "CGROUPS", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))

    return mount


def test_the_tightest_limit_above_the_process_holds(container):
    contents = {
        "job/step/cpu.max": "max 100000",
        "job/cpu.max": "250000 100000",
        "job/step/memory.max": "max",
        "job/memory.max": GB,
        "job/memory.current": GB // 2,
        "job/memory.stat": f"anon 1\ninactive_file {GB // 4}",
    }
    container("0::/job/step", contents)
    assert (limits.usable_cores(), limits.free_memory()) == (3, 0.75 * GB)


def test_version_1_control_groups_are_read_too(container):
    contents = {
        "cpu,cpuacct/docker/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/docker/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/cpu.cfs_quota_us": 200000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": GB,
        "memory/memory.usage_in_bytes": GB // 2,
        "memory/memory.stat": "total_inactive_file 0",
    }
    container("4:memory:/docker\n2:cpu,cpuacct:/docker", contents)
    assert (limits.usable_cores(), limits.free_memory()) == (2, GB // 2)


def test_a_sweep_past_the_container_s_memory_is_refused_before_compiling(container, compilations):
    container("0::/", {"memory.max": GB, "memory.current": 0, "memory.stat": "anon 0"})
    with pytest.raises(pp.InputError, match=r"needs at least 1\.\d GB.*1\.1 GB is free"):
        pp.run("CartPole-v1", seeds=10_000)
    with pytest.raises(pp.InputError, match=r"needs at least 2,5\d\d\.\d GB"):
        pp.run("CartPole-v1", seeds=100_000, hidden_sizes=[1024, 1024], dry_run=True)
    assert not compilations


def test_slurm_s_memory_limit_is_read(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert limits.free_memory() == 0


@pytest.mark.parametrize(("number", "is_fatal"), [(errno.EINVAL, False), (errno.EIO, True)])
def test_a_disk_that_cannot_flush_is_written_but_a_failing_one_is_not(
    tmp_path, monkeypatch, number, is_fatal
):
    def fsync(descriptor):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    try:
        with files.replacing(tmp_path / "file") as scratch:
            scratch.write_text("whole")
    except OSError:
        assert is_fatal
    assert [path.name for path in tmp_path.iterdir()] == ([] if is_fatal else ["file"])
