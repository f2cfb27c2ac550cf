import json
import shutil

import pytest
from support import sources

from toolpin.build.launcher.editors import database, for_clangd

SILENT = shutil.which("true")
"""A compiler that searches no folder by itself."""


def test_nvccs_options_become_clangs(tmp_path):
    command = (
        f"/cuda/bin/nvcc -ccbin={SILENT} --include-path a,b -isystem=/c -D A=1 --std c++20 "
        "--expt-relaxed-constexpr -Xptxas -O1 --compiler-options '-fPIC,-fopenmp' "
        "-gencode arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=sm_80 -c k.cu -o k.o"
    )
    made = for_clangd.entry(command.split(), "k.cu", str(tmp_path), {})
    text = " ".join(made["arguments"]).replace(str(tmp_path), "~")
    assert text.startswith(f"{SILENT} {for_clangd.MARK} -I ~/a -I ~/b -isystem /c -DA=1 ")
    assert "-DA=1 -std=c++20 -fopenmp -isystem /cuda/include " in text
    assert "--cuda-path=/cuda --cuda-gpu-arch=sm_80 " in text
    assert text.endswith("-x cuda -c ~/k.cu")


@pytest.mark.parametrize(
    "own", ["p/compile_commands.json", "p/build/compile_commands.json", "compile_flags.txt"]
)
def test_a_file_of_the_users_is_neither_replaced_nor_hidden(tmp_path, own):
    text = json.dumps([{"file": "a.c", "arguments": ["/var/toolpin/cc"]}])
    sources.write(tmp_path, {own: text, "p/a.c": "", "spare/x": ""})
    database.note([SILENT], f"{tmp_path}/p/a.c", {}, f"{tmp_path}/p", f"{tmp_path}/spare")
    written = {str(one.relative_to(tmp_path)) for one in tmp_path.rglob("compile_*")}
    assert written == {own, "spare/compile_commands.json"}
    assert (tmp_path / own).read_text() == text


def test_an_installed_packages_sources_are_in_no_project(tmp_path):
    sources.write(tmp_path, {"pixi.toml": "", "ext/setup.py": ""})
    names = ("ops/a.cu", "ext/csrc/a.cu", ".venv/lib/site-packages/ops/a.cu")
    tops = [database.project_of(f"{tmp_path}/{name}") for name in names]
    assert tops == [str(tmp_path), f"{tmp_path}/ext", ""]
