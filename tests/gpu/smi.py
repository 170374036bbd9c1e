"""nvidia-smi, as the independent reading."""

import subprocess


def run(*arguments):
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True).stdout


def query(*fields, of="gpu"):
    text = run(f"--query-{of}={','.join(fields)}", "--format=csv,noheader,nounits")
    return [dict(zip(fields, line.split(", "), strict=True)) for line in text.splitlines()]


def mib_by_pid():
    rows = query("pid", "used_memory", of="compute-apps")
    return {int(row["pid"]): int(row["used_memory"]) for row in rows}
