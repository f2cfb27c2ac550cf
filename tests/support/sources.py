"""Source trees and git repositories for tests."""

import subprocess

GIT = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "protocol.file.allow",
    "GIT_CONFIG_VALUE_0": "always",
}
"""Variables under which a repository on this machine can be a submodule."""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def repository(folder, files, submodules=(), tag=None):
    def git(*words):
        settings = ("user.name=a", "user.email=a@example.org", "protocol.file.allow=always")
        flags = [word for one in settings for word in ("-c", one)]
        subprocess.run(["git", *flags, *words], cwd=folder, check=True, capture_output=True)

    write(folder, files)
    git("init")
    for inner in submodules:
        git("submodule", "add", inner.as_uri())
    git("add", ".")
    git("commit", "-m", "files")
    if tag:
        git("tag", tag)
    return folder


def set_entry(project, name, text):
    """Write the project's own entry for an extension, in place of its last one."""
    head = project.manifest.read_text().partition("\n[tool.toolpin.extensions.")[0]
    project.manifest.write_text(f"{head}\n[tool.toolpin.extensions.{name}]\n{text}\n")
