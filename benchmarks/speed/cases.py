"""The command lines that are timed, each beside another program that does the same job.

They are split as a shell would, and then `{python}`, `{project}` and the like are filled in.
"""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["small", "large", "project"]
_ALL: tuple[Kind, ...] = ("small", "large", "project")
_INSTALLED: tuple[Kind, ...] = ("small", "large")
_HASH_ALL = "find {prefix} -type f ! -name *.pyc -exec {prefix}/bin/openssl sha256 {{}} +"


@dataclass(frozen=True)
class Case:
    words: str
    baseline: str = ""
    on: tuple[Kind, ...] = _INSTALLED
    before: str = ""
    """An untimed command of toolpin's, before each turn."""
    without: tuple[str, ...] = ()
    """The files that are deleted before each turn of toolpin."""
    baseline_without: tuple[str, ...] = ()
    saying: str | None = None
    """What toolpin prints, where its exit code is not 0."""
    fills_cache: bool = False
    """Even a quick run starts it once before the clock does."""
    is_instant: bool = False
    """It gets many turns."""
    is_slow: bool = False
    """A quick run leaves it out."""


HELP = Case("--help", "pixi --help", ("small",), is_instant=True)
RUN = Case("run true", "pixi run true", fills_cache=True, is_instant=True)
_NEW = ("pixi.toml", "pixi.lock")
CASES = (
    HELP,
    Case("completion bash", "pixi completion --shell bash", ("small",)),
    Case("matrix --gpu h100", on=("small",), fills_cache=True),
    Case("explain {log}", on=("small",), saying="arch-list-empty"),
    Case("init", "pixi lock --no-install", without=_NEW, baseline_without=_NEW[1:]),
    # uv locks only the PyPI side. It may run no build script, so it refuses source packages.
    Case(
        "init",
        "uv pip compile {project} --no-build --python-version 3.12",
        ("project",),
        without=_NEW,
        fills_cache=True,
    ),
    Case("lock --check", "pixi lock --check --no-install", _ALL),
    Case("update --dry-run", "pixi update --dry-run --no-install", _ALL),
    Case("add ripgrep", "pixi add --no-install ripgrep"),
    # Until a manifest names toolpin's map of conda's names, pixi would fetch a public one.
    Case("add --pypi cowsay", on=("small",), fills_cache=True),
    Case(
        "add --pypi cowsay",
        "pixi add --no-install --pypi cowsay",
        ("large", "project"),
        fills_cache=True,
    ),
    Case("add flash-attn", on=("large",), fills_cache=True),
    Case("remove ripgrep", "pixi remove --no-install ripgrep", before="add ripgrep"),
    Case("info", "pixi info", _ALL),
    Case("list", "pixi list --frozen --no-install", _ALL),
    Case("tree", "pixi tree --frozen --no-install", _ALL),
    Case("env list", "pixi workspace environment list"),
    Case("diff pixi.lock pixi.lock", on=_ALL),
    Case(
        "export explicit",
        "pixi workspace export conda-explicit-spec --frozen --ignore-pypi-errors {out}",
        _ALL,
    ),
    Case("cache key"),
    Case("cache clean --dry-run", on=("small",)),
    Case("ci github"),
    Case("install", "pixi install --frozen", fills_cache=True),
    RUN,
    Case("shell-hook --shell bash", "pixi shell-hook --shell bash"),
    Case("shell --shell bash"),
    Case("verify", _HASH_ALL),
    Case("doctor --quick", "{python} -c 'import torch'", fills_cache=True),
    Case("exec --python {python} true", on=("small",), fills_cache=True, is_instant=True),
    Case(
        "wheel --python {python} cowsay",
        "pip download cowsay -d {out}",
        ("small",),
        fills_cache=True,
        is_slow=True,
    ),
    Case("build cpu_adam", on=("small",), fills_cache=True),
    Case("bench --quick cpu_adam", on=("small",), is_slow=True),
    Case("new mine", on=("small",), without=("recipes",)),
    Case("pack {out}/pack.tar", on=("small",), is_slow=True),
    Case("unpack {out}/pack.tar {out}/new", "", ("small",), "pack {out}/pack.tar", is_slow=True),
    Case("jupyter", on=("small",), before="jupyter", is_slow=True),
)
