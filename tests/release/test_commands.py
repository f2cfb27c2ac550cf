"""A command line that the first release took is still taken."""

import click
import pytest
from release.recorded import recorded

from toolpin.cli import toolpin

COMMANDS = recorded("commands")


def describe(line):
    """The flags and positional arguments of a command, such as `toolpin cache key`."""
    command = toolpin
    context = click.Context(command, **command.context_settings)
    for name in line.split()[1:]:
        command = command.get_command(context, name)
        assert command, f"`{line}` is gone"
        context = click.Context(command, context, **command.context_settings)
    flags, arguments = {}, []
    for one in command.get_params(context):
        facts = {"required": one.required, "choices": list(getattr(one.type, "choices", []))}
        if isinstance(one, click.Argument):
            arguments.append({**facts, "repeatable": one.nargs == -1})
            continue
        value = "none" if one.is_flag else "optional" if one._flag_needs_value else "needed"
        facts |= {"repeatable": one.multiple, "value": value, "same_as": max(one.opts, key=len)}
        flags |= dict.fromkeys([*one.opts, *one.secondary_opts], facts)
    return {"flags": flags, "arguments": arguments, "mixed": context.allow_interspersed_args}


def assert_takes_as_much(now, old, what):
    assert now["required"] <= old["required"], what
    assert now["repeatable"] >= old["repeatable"], what
    if now["choices"]:
        assert old["choices"], what
        assert set(now["choices"]) >= set(old["choices"]), what


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_keeps_its_flags(line):
    now, old = describe(line)["flags"], COMMANDS[line]["flags"]
    assert not old.keys() - now.keys()
    for flag, facts in old.items():
        assert_takes_as_much(now[flag], facts, flag)
        assert now[flag]["value"] == facts["value"], flag
        assert now[flag] == now[facts["same_as"]], flag
    assert not [flag for flag in now.keys() - old.keys() if now[flag]["required"]]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_keeps_its_positional_arguments(line):
    now, old = describe(line), COMMANDS[line]
    assert now["mixed"] == old["mixed"], "whether flags may follow them"
    assert len(now["arguments"]) >= len(old["arguments"])
    for place, facts in enumerate(old["arguments"]):
        assert_takes_as_much(now["arguments"][place], facts, f"argument {place + 1}")
    assert not [one for one in now["arguments"][len(old["arguments"]) :] if one["required"]]
