"""A command reads each file once, and takes its mutexes in their order."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from toolpin.system.mutex import Mutex

# The real command, with a note of each parse and of each mutex that it takes inside another.
OBSERVED = """
import contextlib, json, sys, rattler, tomlkit
from toolpin import toml
from toolpin.cli import execute
from toolpin.system.mutex import Mutex

parsed, nested, held = [], [], []

def noting(function, name):
    return lambda first, *rest: parsed.append(name(first, *rest)) or function(first, *rest)

toml.parse = noting(toml.parse, lambda text, origin: origin.name)
tomlkit.parse = noting(tomlkit.parse, lambda text: "layout" if "[workspace]" in text else "table")
rattler.LockFile.from_path = noting(rattler.LockFile.from_path, lambda path: path.read_text())
take = Mutex.at

@contextlib.contextmanager
def at(mutex, path, **options):
    nested.extend((outer, mutex.name) for outer in held)
    with take(mutex, path, **options):
        held.append(mutex.name)
        yield
        held.remove(mutex.name)

Mutex.at = at
code = execute(sys.argv[1:])
print("\\n" + json.dumps([parsed, nested]), flush=True)
sys.exit(code) if code else __import__("os")._exit(0)
"""


@pytest.mark.parametrize(
    "command",
    ["add left-pad", "update", "init --torch 2.5", "lock", "info", "install", "verify --repair"],
)
def test_a_command(workspace, outer_environment, command):
    variables = outer_environment | workspace.variables
    done = subprocess.run(
        [sys.executable, "-c", OBSERVED, *command.split(), "--verbose"],
        cwd=workspace.root,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    parsed, nested = json.loads(done.stdout.splitlines()[-1])
    assert "pixi.toml" in parsed
    repeated = [name for name, count in Counter(parsed).items() if count > 1 and name != "table"]
    # `update` gets the lock's own text back from pixi, as a second file.
    assert len(repeated) <= (command == "update")
    assert done.stderr.count("pixi --version") == 1
    order = list(Mutex.__members__)
    assert [pair for pair in nested if order.index(pair[0]) >= order.index(pair[1])] == []
