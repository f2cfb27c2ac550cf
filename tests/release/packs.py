"""Putting a recorded pack together again."""

import hashlib
import io
import json
import tarfile


def write_pack(path, release, channel, pixi):
    """The archive around the index in the folder `release`. `channel` has its conda packages."""
    index = json.loads((release / "toolpin-pack.json").read_text())
    members = {}
    for name in index["members"]:
        section, _, file = name.partition("/")
        if section == "pixi":  # It is too large to store, so a script stands in for each file.
            members[name] = f'#!/bin/sh\nexec "{pixi}" "$@"\n'.encode()
            index["members"][name] = hashlib.sha256(members[name]).hexdigest()
        else:
            [source] = channel.glob(f"*/{file}") if section == "conda" else [release / name]
            members[name] = source.read_bytes()
    members = {"toolpin-pack.json": json.dumps(index, indent=1).encode(), **members}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755 if name == "pixi/bin/pixi" else 0o644
            if name == "toolpin-pack.json":
                member.pax_headers = {"comment": hashlib.sha256(data).hexdigest()}
            tar.addfile(member, io.BytesIO(data))
    return path
