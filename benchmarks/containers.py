"""Run the steps of an exported container file in a clean Debian root, with no container engine.

    python benchmarks/containers.py WORKSPACE dockerfile|apptainer ROOT --toolpin ./WHEEL CODE

ROOT is a copy of what `debootstrap --variant=minbase trixie` makes. Run this as root. Afterwards
the Python CODE runs in the image as another user, with the root read-only and with no network.
"""

import argparse
import fnmatch
import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CERTIFICATES = "/etc/site-certificates.crt"
ENTER = 'mount --bind "$0" "$0"; mount --rbind /dev "$0/dev"; mount -t proc proc "$0/proc"'
# As with `docker run --read-only --tmpfs /tmp`, and the image's volume.
READ_ONLY = 'mount -t tmpfs -o noexec none "$0/tmp"; mount -t tmpfs none "$0/var/tmp"; '
READ_ONLY += 'mount -o remount,bind,ro "$0"'


class Image:
    def __init__(self, root: Path, context: Path) -> None:
        self.root, self.context, self.folder = root, context, "/"
        self.variables = {"PATH": PATH, "HOME": "/root"}
        # What an engine and a site's mirror would give a build.
        shutil.copy("/etc/resolv.conf", root / "etc")
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", f"{root}{CERTIFICATES}")
        self.variables |= dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), CERTIFICATES)

    def run(self, command: Sequence[str], *, is_built: bool = False, mount: str = "") -> None:
        """`mount` is where the command sees the context."""
        bind = f'mount --mkdir -o bind,ro {shlex.quote(str(self.context))} "$0"{mount}'
        mounts = [ENTER, *([READ_ONLY] * is_built), *([bind] if mount else [])]
        script = "; ".join([*mounts, 'exec chroot "$@"'])
        user = ["--userspec=4242:4242"] * is_built
        values = self.variables | ({"HOME": "/"} if is_built else {})
        inside = ["env", "-i", f"--chdir={self.folder}", *map("=".join, values.items()), *command]
        apart = ["unshare", "--mount", *(["--net"] * is_built)]
        root, started = str(self.root), time.monotonic()
        subprocess.run([*apart, "sh", "-ec", script, root, *user, root, *inside], check=True)
        print(f"## {time.monotonic() - started:.0f} s: {command[-1][:70]!r}", flush=True)

    def copy(self, origin: Path, target: str, excluded: Sequence[str] = ()) -> None:
        def ignored(folder: str, names: list[str]) -> list[str]:
            inner = {n: os.path.relpath(f"{folder}/{n}", origin) for n in names}
            return [n for n in names if any(fnmatch.fnmatch(inner[n], p) for p in excluded)]

        place = Path(f"{self.root}/{Path(self.folder, target)}")
        place.parent.mkdir(parents=True, exist_ok=True)
        if origin.is_dir():
            shutil.copytree(origin, place, symlinks=True, ignore=ignored, dirs_exist_ok=True)
        else:
            shutil.copy2(origin, place)


def build_dockerfile(image: Image, text: str) -> list[str]:
    """Returns the command that starts a program in the image."""
    start: list[str] = []
    for line in text.replace("\\\n", "").splitlines():
        word, _, rest = line.partition(" ")
        if rest.startswith("--mount=type=cache"):
            option, _, script = rest.partition(" ")
            image.run(["/bin/sh", "-c", script])
            shutil.rmtree(f"{image.root}{option.rpartition('=')[2]}", ignore_errors=True)
        elif rest.startswith("--mount="):  # The stage that sorts the files runs in the same root.
            option, _, script = rest.partition(" ")
            image.run(["bash", "-o", "pipefail", "-c", script], mount=option.rpartition("=")[2])
        elif word == "RUN":
            image.run(["/bin/sh", "-c", rest])
        elif word == "COPY":
            flags, bracket, paths = rest.partition("[")
            source, target = json.loads(bracket + paths)
            excluded = [one.removeprefix("--exclude=") for one in flags.split()[1:]]
            image.copy(Path(f"{image.root}{source}"), target, excluded)
        elif word == "ENV":
            image.variables |= dict(one.split("=", 1) for one in rest.split())
        elif word == "WORKDIR":
            Path(f"{image.root}{rest}").mkdir(exist_ok=True)
            image.folder = rest
        elif word == "ENTRYPOINT":
            start = json.loads(rest)
        else:
            assert word in ("", "#", "FROM", "SHELL", "CMD", "VOLUME"), line
    return start


def build_apptainer(image: Image, text: str) -> list[str]:
    sections = dict(part.split("\n", 1) for part in text.split("\n%")[1:])
    for line in filter(str.strip, sections["files"].splitlines()):
        source, target = shlex.split(line)
        image.copy(image.context / source, target)
    image.run(["/bin/sh", "-c", sections["post"]])
    return ["/bin/sh", "-c", sections["environment"] + sections["runscript"], "run"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("kind", choices=["dockerfile", "apptainer"])
    parser.add_argument("root", type=Path)
    parser.add_argument("code")
    parser.add_argument("--toolpin", required=True)
    options = parser.parse_args()
    export = ["toolpin", "export", options.kind, "--toolpin", options.toolpin]
    text = subprocess.check_output(export, cwd=options.workspace, text=True)
    image = Image(options.root.resolve(), options.workspace)
    start = (build_dockerfile if options.kind == "dockerfile" else build_apptainer)(image, text)
    image.run([*start, "python", "-c", options.code], is_built=True)


if __name__ == "__main__":
    main()
