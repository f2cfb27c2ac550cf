"""The `nvidia-smi` of a build. Its first argument describes the target's GPUs and driver."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any


def _fields(index: int, gpu: dict[str, Any], target: dict[str, Any]) -> dict[str, str]:
    memory = f"{gpu['total_memory'] >> 20} MiB"
    return {
        "index": str(index),
        "count": str(len(target["gpus"])),
        "name": gpu["name"],
        "uuid": f"GPU-{gpu['uuid']}",
        "compute_cap": f"{gpu['major']}.{gpu['minor']}",
        "driver_version": target["driver"],
        "memory.total": memory,
        "memory.free": memory,
        "memory.used": "0 MiB",
        "utilization.gpu": "0 %",
    }


def _table(rows: list[dict[str, str]], query: str, form: str) -> list[str]:
    """What is not known of the target is `[N/A]`, as it is for a real GPU."""
    names = [one.strip().replace("gpu_", "") for one in query.split(",")]
    units = {"memory": " [MiB]", "utilization": " [%]"}
    head = [name + units.get(name.partition(".")[0], "") for name in names]
    lines = [", ".join(row.get(name, "[N/A]") for name in names) for row in rows]
    if "nounits" in form:
        lines = [line.replace(" MiB", "").replace(" %", "") for line in lines]
    return lines if "noheader" in form else [", ".join(head), *lines]


def main(description: str, *arguments: str) -> int:
    target = json.loads(description)
    parser = argparse.ArgumentParser("nvidia-smi", description="The target's GPUs, for a build.")
    for flags in (("-L", "--list-gpus"), ("-q", "--query"), ("--version",)):
        parser.add_argument(*flags, action="store_true")
    for flags in (("--query-gpu",), ("--format",), ("-i", "--id"), ("-d", "--display")):
        parser.add_argument(*flags, default="")
    asked = parser.parse_args(arguments)
    rows = [_fields(index, gpu, target) for index, gpu in enumerate(target["gpus"])]
    chosen = set(asked.id.split(","))
    rows = [row for row in rows if not asked.id or chosen & {row["index"], row["uuid"]}]
    if not rows:
        print("No devices were found")
        return 6
    driver, cuda = target["driver"], target["cuda"]
    if asked.query_gpu:
        lines = _table(rows, asked.query_gpu, asked.format)
    elif asked.list_gpus:
        lines = ["GPU {index}: {name} (UUID: {uuid})".format(**row) for row in rows]
    elif asked.version:
        lines = [f"DRIVER version : {driver}", f"CUDA Version : {cuda}"]
    elif asked.query:
        lines = [f"Driver Version : {driver}", f"CUDA Version : {cuda}"]
        lines += [f"Attached GPUs : {len(rows)}"]
        lines += [f"GPU {row['index']}\n    Product Name : {row['name']}" for row in rows]
    else:
        lines = [f"| NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: {cuda} |"]
        lines += [
            f"| {row['index']}  {row['name']} | 0MiB / {row['memory.total']} |" for row in rows
        ]
    print("\n".join(lines))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
