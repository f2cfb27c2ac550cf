"""Reading a project's file as `toolpin init --from` does."""

from pathlib import Path

from toolpin.formats import projects
from toolpin.formats.init import GivenFile


def read_project(path, workspace):
    given = GivenFile.read(path, Path.cwd())
    return projects.read_project(path, given.data, workspace, given.base)
