"""The command line."""

import argparse
import dataclasses
import importlib.util
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import devexplorer as dx
from devexplorer.api.doctor import DOCTOR_WAIT_SECONDS, examine_here
from devexplorer.api.files import DATA
from devexplorer.api.local import checked_wait
from devexplorer.api.snapshot import machine_of
from devexplorer.api.storage import read_bytes, write_atomically
from devexplorer.model import document
from devexplorer.query.machine import WAIT_SECONDS
from devexplorer.render.text import printable

_TOUR = "01-tour.ipynb"
_COMMAND_HELP = """commands:
  devexplorer doctor [FILE]    say what is wrong; the exit status is 1 on an error
  devexplorer save FILE.json   save a snapshot that opens on any machine
  devexplorer lab [OPTION...]  open the tour in JupyterLab, which gets the options
"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal without UTF-8 gets "?" for "°"
    command = _COMMANDS[arguments.pop(0)] if arguments and arguments[0] in _COMMANDS else _show
    try:
        status = command(arguments)
        sys.stdout.flush()
    except dx.DevExplorerError as error:
        print(f"devexplorer: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as in `devexplorer --json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    return status


def _parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"devexplorer {command}".strip(),
        description=description,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--demo", metavar="NAME", help=f"use a demo: {', '.join(dx.demos())}")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=float,
        default=WAIT_SECONDS,
        help="how long to wait for a slow driver (default: %(default)g)",
    )
    return parser


def _source(options: argparse.Namespace, files: Sequence[str] = ()) -> "dx.Snapshot":
    if files and options.demo:
        raise dx.DevExplorerError("Give either a file or --demo, not both.")
    if files:
        return dx.load(*files)
    return dx.snapshot(wait_seconds=options.wait) if options.demo is None else dx.demo(options.demo)


def _show(arguments: list[str]) -> int:
    parser = _parser("", "Show this machine's GPUs, or a saved snapshot.", _COMMAND_HELP)
    parser.add_argument("files", metavar="FILE", nargs="*", help="a saved snapshot")
    parser.add_argument("--version", action="version", version=f"devexplorer {dx.__version__}")
    options = parser.parse_args(arguments)
    snapshot = _source(options, options.files)
    machine = machine_of(snapshot)
    if options.json:
        print(document.dumps(machine), end="")
        return 0
    print(snapshot)
    if not machine.devices:
        print(f"Try a demo with --demo NAME: {', '.join(dx.demos())}.")
    return 0


def _save(arguments: list[str]) -> int:
    parser = _parser("save", "Save a snapshot that opens on any machine.")
    parser.add_argument("file", metavar="FILE", help="where to write it; ends in .json")
    options = parser.parse_args(arguments)
    snapshot = _source(options)
    path = snapshot.save(options.file)
    count = len(machine_of(snapshot).devices)
    if options.json:
        print(json.dumps({"path": str(path), "devices": count}))
    else:
        print(printable(f"Saved {path} ({count} device{'s' * (count != 1)})."))
    return 0


def _doctor(arguments: list[str]) -> int:
    parser = _parser("doctor", "Say what is wrong, and the fix. The exit status is 1 on an error.")
    parser.add_argument("files", metavar="FILE", nargs="*", help="a saved snapshot")
    parser.add_argument(
        "--deep", action="store_true", help="also put each GPU to work for a moment"
    )
    parser.add_argument("--markdown", action="store_true", help="print a bug report")
    parser.set_defaults(wait=DOCTOR_WAIT_SECONDS)
    options = parser.parse_args(arguments)
    if options.files or options.demo is not None:
        findings = dx.doctor(_source(options, options.files), deep=options.deep)
    else:
        findings = examine_here(options.deep, checked_wait(options.wait))
    if options.json:
        print(json.dumps([dataclasses.asdict(finding) for finding in findings], indent=1))
    else:
        print(findings.to_markdown() if options.markdown else findings)
    return int(any(finding.severity == "error" for finding in findings))


def _lab(arguments: list[str]) -> int:
    if importlib.util.find_spec("jupyterlab") is None:
        raise dx.DevExplorerError(
            f"JupyterLab is missing. Run: {sys.executable} -m pip install jupyterlab"
        )
    tour = Path("devexplorer-tour.ipynb")
    if not tour.exists() and not {"-h", "--help"}.intersection(arguments):
        # A wheel has the tour among its data, and a checkout in notebooks/.
        bundled = DATA / _TOUR if (DATA / _TOUR).exists() else DATA.parents[1] / "notebooks" / _TOUR
        write_atomically(tour, read_bytes(bundled).decode())
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", str(tour), *arguments])


_COMMANDS: dict[str, Callable[[list[str]], int]] = {"doctor": _doctor, "save": _save, "lab": _lab}
