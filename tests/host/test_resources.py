import pytest

from toolpin.host import resources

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
        ("5:cpu:/\n4:memory:/slurm/job_7", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_a_cgroup_limit_counts(tmp_path, membership, limit_file):
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text("123456789\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(membership + "\n")
    assert resources.memory(tmp_path, tmp_path / "own") == 123456789
