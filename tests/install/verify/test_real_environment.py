"""A real environment verifies clean, whatever the other tests have built and run in it."""

import json

import pytest

pytestmark = pytest.mark.e2e


def test_the_cpu_workspace_is_clean(toolpin, cpu_workspace):
    toolpin("run", "python", "-c", "import torch", cwd=cpu_workspace)
    report = json.loads(toolpin("verify", "--json", cwd=cpu_workspace).stdout)
    assert report["problems"] == []
    assert report["files"] > 10_000
