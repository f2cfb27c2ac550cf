"""What the rules say of the newest releases, of Jetson, and of free-threaded Python."""

from pathlib import Path

from support.channel import Channel, Package, standard_packages, torch

from toolpin.build.recipes.package import write_wheel
from toolpin.documents.manifest.model import Manifest
from toolpin.lock.choose.target_defaults import with_defaults
from toolpin.toolchain import facts, paths, rules
from toolpin.toolchain.arch import parse_archs
from toolpin.toolchain.model import Target, Toolchain
from toolpin.toolchain.request import parse_request


def test_cuda_13_4_and_13_5_are_known():
    assert rules.check(Toolchain("2.14.1", "13.5", "13.5.37", "16.2.0"), Target()) == []
    assert rules.errors(Toolchain(nvcc="13.4.92", gcc="17.1.0"), Target())
    assert facts.torch_build_archs("13.4") == facts.torch_build_archs("13.0") != ()


def test_orin_gets_its_platform_glibc_and_headers():
    asked = with_defaults(parse_request({"gpu": ["orin"]}), Manifest.new(Path()), "default", False)
    assert (asked.platform, asked.glibc) == (("linux-aarch64",), "2.34")
    chosen = Toolchain("2.10.0", "12.9", archs=parse_archs(["8.7"]))
    assert paths.cuda_target("linux-aarch64", chosen) == "targets/aarch64-linux"


def test_free_threaded_python_has_its_own_folder_and_tag(project, tmp_path):
    packages = [*standard_packages(), Package("python", "3.14.2", "h0_0_cp314t")]
    channel = Channel(tmp_path / "channel", [*packages, *torch("2.14.1", python="3.14")])
    project("init", "-c", channel.url, "--cpu")
    project("install")
    [record] = project.root.glob(".pixi/toolpin/default.*json")
    assert '"is_free_threaded": true' in record.read_text()
    chosen = Toolchain("2.14.1", python="3.14.2", is_free_threaded=True)
    assert "python3.14t" in paths.ToolchainPaths.in_prefix(Path(), chosen).site_packages.parts
    assert "-cp314-cp314t-" in write_wheel({}, tmp_path, chosen).name
