"""Activation as shell code, and an interactive shell that starts with it."""

import os
import re
import shlex
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from toolpin import files, folders
from toolpin.errors import ToolpinError
from toolpin.system import clean_env
from toolpin.workspace.activation import launch, launcher, own_folders
from toolpin.workspace.environment import Environment

# Each start-up file runs the user's own first and activates after it, so that the toolchain wins
# over an rc file that sets `CUDA_HOME` or activates conda. Values arrive in variables, as text.
_HOOK = '"$TOOLPIN_SHIM" shell-hook --frozen -e "$TOOLPIN_SHELL_ENVIRONMENT" --shell'
_IN_ROOT = 'cd -- "$TOOLPIN_SHELL" &&'
_BASHRC = f"""\
[ ! -f ~/.bashrc ] || . ~/.bashrc
PS1=${{PS1#"${{CONDA_PROMPT_MODIFIER-}}"}}
eval "$({_IN_ROOT} {_HOOK} bash)"
PS1="($TOOLPIN_PROMPT) ${{PS1-}}"
"""
_ZSHENV = """\
TOOLPIN_ZDOTDIR=$ZDOTDIR
ZDOTDIR=${TOOLPIN_USER_ZDOTDIR:-$HOME}
[[ ! -f $ZDOTDIR/.zshenv ]] || source $ZDOTDIR/.zshenv
TOOLPIN_USER_ZDOTDIR=$ZDOTDIR
[[ ! -o interactive ]] || ZDOTDIR=$TOOLPIN_ZDOTDIR
"""
_ZSHRC = f"""\
ZDOTDIR=$TOOLPIN_USER_ZDOTDIR
[[ $HISTFILE != $TOOLPIN_ZDOTDIR/* ]] || HISTFILE=$ZDOTDIR/${{HISTFILE:t}}
unset TOOLPIN_ZDOTDIR TOOLPIN_USER_ZDOTDIR
[[ ! -f $ZDOTDIR/.zshrc ]] || source $ZDOTDIR/.zshrc
PS1=${{PS1#"${{CONDA_PROMPT_MODIFIER-}}"}}
eval "$({_IN_ROOT} {_HOOK} zsh)"
PS1="($TOOLPIN_PROMPT) $PS1"
"""
_FISH = f"""\
command sh -c '{_IN_ROOT} {_HOOK} fish' | source
functions --copy fish_prompt _toolpin_user_prompt
function fish_prompt
    set --local lines (_toolpin_user_prompt)
    printf '(%s) ' $TOOLPIN_PROMPT
    string join \\n -- $lines
end
"""
_LEAVE_VENV = (
    "if typeset -f deactivate >/dev/null; then deactivate; fi",
    "if functions --query deactivate; deactivate; end",
)


def changes(
    inside: Mapping[str, str], around: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The variables to set and to unset on the way from `around` to `inside`."""
    clean = clean_env.scrub(around)
    changed = {
        name: value
        for name, value in sorted(inside.items())
        if name in ("PATH", "MAX_JOBS") or value != around.get(name) or value != clean.get(name)
    }
    return changed, sorted(name for name in around if name not in inside and name.isidentifier())


def hook(shell: str, changed: Mapping[str, str], removed: list[str]) -> str:
    # A venv's own `deactivate` restores its prompt, and must not stay to restore its PATH later.
    leave = [_LEAVE_VENV[shell == "fish"]] if "VIRTUAL_ENV" in removed else []
    if shell == "fish":
        lines = leave + [f"set --erase --global {name}" for name in removed]
        for name, value in changed.items():
            # fish keeps a variable whose name ends in PATH as a list.
            parts = value.split(":") if name.endswith("PATH") else [value]
            lines.append(f"set --global --export {name} {' '.join(map(_fish_quote, parts))}")
    else:
        lines = leave + [f"unset {name}" for name in removed]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in changed.items()]
        lines.append("hash -r")
    return "\n".join(lines) + "\n"


def for_image(environment: Environment, changed: Mapping[str, str], removed: list[str]) -> str:
    """Code that is stored, for any user on any machine. Each start asks for what those decide."""
    lasting = {k: v for k, v in changed.items() if k not in ("MAX_JOBS", own_folders.VARIABLE)}
    # Two images have the same paths, and may share a home folder.
    key = f"{environment.key}-{zlib.crc32(environment.workspace.require_lock().text.encode()):08x}"
    code = f"import sys; sys.path.append(sys.argv[1]); from {own_folders.__name__} import main; "
    python, package = launcher.own_places()
    words = [python, "-I", "-S", "-c", f"{code}main(*sys.argv[2:])", package]
    asking = shlex.join([*words, str(environment.state), key])
    return hook("bash", lasting, removed) + f'eval "$({asking})"\n'


def _fish_quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def enter(environment: Environment, shell: str) -> NoReturn:
    own = os.environ.get("SHELL", "")
    program = own if Path(own).name == shell and shutil.which(own) else shutil.which(shell)
    if not program:
        raise ToolpinError(f"`{shell}` is not installed", hint="choose another with `--shell`")
    variables = {
        **environment.for_users,
        "TOOLPIN_SHELL": str(environment.workspace.root),
        "TOOLPIN_SHELL_ENVIRONMENT": environment.name,
        "TOOLPIN_SHIM": str(environment.state / "bin" / "toolpin"),
        # Shells expand their prompt every time they show it.
        "TOOLPIN_PROMPT": re.sub(
            r"[^\w:.-]", "_", environment.installation.label(environment.name)
        ),
    }
    folder = folders.cache() / "shell"
    if shell == "bash":
        files.write(folder / "bashrc", _BASHRC)
        launch.become([program, "--rcfile", str(folder / "bashrc")], variables)
    if shell == "zsh":
        files.write(folder / ".zshenv", _ZSHENV)
        files.write(folder / ".zshrc", _ZSHRC)
        variables |= {"TOOLPIN_USER_ZDOTDIR": os.environ.get("ZDOTDIR", ""), "ZDOTDIR": str(folder)}
        launch.become([program], variables)
    launch.become([program, "--init-command", _FISH], variables)


def is_inside(environment: Environment) -> bool:
    active = os.environ.get("TOOLPIN_SHELL"), os.environ.get("TOOLPIN_SHELL_ENVIRONMENT")
    return active == (str(environment.workspace.root), environment.name)
