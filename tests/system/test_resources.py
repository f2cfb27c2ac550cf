import pytest
from support import sources

from toolpin.system import resources

GIB = 2**30


@pytest.mark.parametrize(
    ("memory", "cores", "jobs"), [(2 * GIB, 8, 1), (32 * GIB, 128, 8), (512 * GIB, 16, 16)]
)
def test_jobs_fit_memory_and_cores(memory, cores, jobs):
    assert resources.jobs(memory, cores) == jobs


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.high"),
        ("5:cpu:/\n4:memory:/slurm/job_7", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_a_cgroup_limit_counts(tmp_path, membership, limit_file):
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text("123456789\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(membership + "\n")
    assert resources.memory(tmp_path, tmp_path / "own") == 123456789


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod", {"pod/cpu.max": "150000 100000", "cpu.max": "max 100000"}),
        (
            "3:cpu,cpuacct:/pod",
            {
                "cpu,cpuacct/pod/cpu.cfs_quota_us": "200000",
                "cpu,cpuacct/pod/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_quota_of_processor_time_counts(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    sources.write(tmp_path, files | {"own": membership + "\n"})
    assert resources.cores(tmp_path, tmp_path / "own") == 2


def test_a_slurm_allocation_counts_without_a_cgroup(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    places = (tmp_path, tmp_path / "own")
    assert (resources.cores(*places), resources.memory(*places)) == (3, 300 * 2**20)
