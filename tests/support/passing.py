"""A small channel that really compiles: its programs pass on to those of a real environment."""

import shlex

from support.channel import TRIPLET, standard_packages


def passing_to(*command, log=None):
    """`log` gets the working folder and the arguments of each call."""
    note = f'echo "$PWD $*" >> {shlex.quote(str(log))}\n' if log else ""
    return f'#!/bin/sh\n{note}exec {shlex.join(map(str, command))} "$@"\n'


def packages(prefix, logs):
    """`logs` has a file for each program whose calls are noted."""

    def programs(*names):
        return {f"bin/{n}": passing_to(prefix / "bin" / n, log=logs.get(n)) for n in names}

    real = {
        "python": programs("python"),
        "ninja": programs("ninja"),
        "gxx_impl_linux-64": programs(f"{TRIPLET}-gcc", f"{TRIPLET}-g++"),
    }
    found = standard_packages()
    for package in found:
        package.files = real.get(package.name, package.files)
    return found
