"""A read-only home, and a workspace that belongs to someone else."""

import os
import re
import subprocess
import sys

import pytest
from support import sources
from support.server import serve


def test_a_read_only_home_names_the_setting_that_helps(mounted, project, channel, tmp_path):
    (home := tmp_path / "home").mkdir()
    run, _ = mounted('mount -t tmpfs -o ro none "$1"', home)
    variables = {"HOME": str(home), "XDG_CACHE_HOME": "", "RATTLER_CACHE_DIR": ""}
    variables |= {"PIXI_CACHE_DIR": "", "TOOLPIN_CACHE_DIR": ""}
    for words in (["init", "-c", channel.url, "--cpu"], ["install"]):
        failed = run(*words, cwd=project.root, env=variables)
        assert failed.returncode == 1
        setting = re.search(r"hint: set `(\w+)`", failed.stderr)
        assert setting, failed.stderr
        done = run(*words, cwd=project.root, env=variables | {setting[1]: str(tmp_path / "cache")})
        assert done.returncode == 0, done.stderr


@pytest.fixture
def as_colleague(project, outer_environment):
    """Without its capabilities, root is only a member of the group of files that it gave away."""
    if os.getuid():
        pytest.skip("only root can give files away")

    def run(*words):
        powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", sys.executable]
        options = {"cwd": project.root, "env": outer_environment | project.variables}
        command = [*powerless, "-m", "toolpin", *words]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


@pytest.mark.e2e
def test_a_second_user_runs_a_package_that_was_only_touched(with_python, as_colleague, tmp_path):
    with serve(tmp_path) as index:
        project = with_python(index)
        setup = "import setuptools; setuptools.setup(name='ext', py_modules=['ext'])"
        sources.write(project.root / "ext", {"setup.py": setup, "ext.py": "print('built')"})
        project("add", "./ext")
        project("install")
    subprocess.run(["chown", "-hR", "4242:0", project.root], check=True)
    (module := project.root / "ext/ext.py").touch()
    assert as_colleague("run", "python", "-c", "import ext").stdout == "built\n"
    module.write_text("print('edited')")
    refused = as_colleague("run", "python", "-c", "import ext")
    assert (refused.stdout, refused.returncode) == ("", 1)
    assert "chmod -R g+rwX" in refused.stderr


def test_a_second_user_runs_and_is_told_how_to_share(workspace, as_colleague):
    workspace.edit("[tasks]", '[tasks]\nwhich = "nvcc"')
    workspace("install")
    subprocess.run(["chown", "-hR", "4242:0", workspace.root], check=True)
    for path in (workspace.root, workspace.manifest, workspace.lock):
        path.chmod(0o775)

    for name in ("nvcc", "which"):
        assert as_colleague("run", name).stdout == "nvcc 12.9.86\n"
    assert as_colleague("add", "left-pad").returncode == 0
    refused = as_colleague("run", "left-pad")
    command = re.search(r"`(chmod [^`]+)`", refused.stderr)
    assert command, refused.stderr
    subprocess.run(command[1], shell=True, check=True)
    done = as_colleague("run", "left-pad")
    assert done.stdout == "padded 2.0\n", done.stderr
