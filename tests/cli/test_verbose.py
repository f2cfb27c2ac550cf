"""`--verbose` shows the programs that toolpin runs, and their output."""

import click
import pytest

from toolpin.cli import COMMANDS, toolpin


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_it_and_every_option_has_help(name):
    command = toolpin.get_command(click.Context(toolpin), name)
    for one in (command, *getattr(command, "commands", {}).values()):
        options = [p for p in one.params if isinstance(p, click.Option) and not p.hidden]
        assert [p.opts for p in options].count(["-v", "--verbose"]) == 1
        assert all(len(p.help.split()) > 2 for p in options)


@pytest.mark.parametrize("words", [["add", "-v"], ["--verbose", "add"]])
def test_pixis_commands_and_output_are_shown(workspace, pixi, words):
    result = workspace(*words, "left-pad", "--json")
    assert f"$ {pixi} lock --manifest-path" in result.stderr
    assert "(conda) left-pad" in result.stderr
    assert result.stdout.startswith("{")


def test_nothing_is_shown_without_it(workspace):
    assert workspace("add", "left-pad").stderr == "Locking\nUpdated pixi.lock\n"


def test_a_repeated_run_is_shown_too_and_keeps_the_programs_own_flag(workspace):
    for _ in range(2):
        result = workspace("run", "-v", "echo", "-v")
        assert result.stderr.endswith("$ echo -v\n")
        assert result.stdout == "-v\n"
