"""Repairs under bad conditions."""

import shutil

from support.server import serve

NVCC = ".pixi/envs/default/bin/nvcc"


def test_a_repair_that_cannot_download_takes_nothing_out(project, channel):
    with serve(channel.folder) as server:
        project("init", "-c", server.url, "--gpu", "h100")
        project("install")
        shutil.rmtree(project.variables["PIXI_CACHE_DIR"])
        (project.root / NVCC).with_name("g++").unlink()
        server.fault = lambda request: 404
        assert "cannot download `gxx-" in project.refuses("verify", "--repair")
        assert (project.root / NVCC).with_name("gcc").exists()
        server.fault = lambda request: None
        server.requests.clear()
        project("verify", "--repair")
        assert len([path for path in server.requests if "/gxx-" in path]) == 1


def test_a_repair_finishes_where_the_pins_do_not_follow_the_request(workspace):
    workspace("install")
    workspace.edit("[tool.toolpin]", '[tool.toolpin]\ntorch = "2.5"')
    (workspace.root / NVCC).unlink()
    assert "does not match" in workspace("verify", "--repair").stderr
    assert (workspace.root / NVCC).exists()
