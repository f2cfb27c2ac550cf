"""Reading a project's file as `toolpin init --from` does."""

from pathlib import Path

from toolpin.commands.init.flags import GivenFile
from toolpin.exchange import projects


def read_project(path, workspace):
    given = GivenFile.read(path, Path.cwd())
    return projects.read_project(path, given.data, workspace, given.base)
