"""Running pixi."""

import pytest


@pytest.mark.parametrize("command", [["install", "--locked"], ["lock", "--check"], ["info"]])
def test_an_unknown_error_is_a_failure(workspace, pixi, tmp_path, command):
    (failing := tmp_path / "pixi").write_text(
        f'#!/bin/sh\n[ "$1" != list ] || {{ echo "Error: unheard of" >&2; exit 1; }}\n'
        f'exec "{pixi}" "$@"\n'
    )
    failing.chmod(0o755)
    assert "unheard of" in workspace.refuses(*command, env={"TOOLPIN_PIXI": failing})
