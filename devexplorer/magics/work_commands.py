"""The `%gpu` commands that record, watch and measure GPU work."""

from typing import Any

from IPython.core.error import UsageError
from IPython.display import publish_display_data

import devexplorer as dx
from devexplorer.magics import recorded_cell
from devexplorer.magics.machine_commands import demo_names
from devexplorer.magics.options import Command, Option

_EXAMPLE = "For an example, run `%gpu cells h100`."


def _watch(_shell: Any, state: str = "on") -> None:
    from devexplorer.query.profile.cell_watch import WATCH

    if state == "off":
        WATCH.stop()
        print("Stopped watching. `%gpu cells` still plots the cells that were watched.")
    else:
        from devexplorer.analysis.lookup import why_no_devices
        from devexplorer.api.snapshot import machine_of

        WATCH.start()
        if (machine := machine_of(dx.snapshot(holders=False))).devices:
            print("Each cell that changes GPU memory now gets a footer. `%gpu cells` plots them.")
        else:
            print(f"{why_no_devices(machine)} There is no GPU memory to watch. {_EXAMPLE}")


def _cells(_shell: Any, demo: str | None = None) -> None:
    from devexplorer.api.cells import watched
    from devexplorer.render.html import recording, templating
    from devexplorer.render.text import machine as text

    machine = watched(None if demo is None else dx.demo(demo))
    if demo and not machine.cells:
        raise UsageError(f"The demo {demo} has no watched cells. {_EXAMPLE}")
    if not machine.cells:
        raise UsageError(f"No cell has been watched yet. Run `%gpu watch` first. {_EXAMPLE}")
    markup = templating.standalone(recording.cells(machine))
    publish_display_data({"text/plain": text.cells(machine), "text/html": markup})


def _measure(_shell: Any, **options: Any) -> None:
    from devexplorer.api.snapshot import machine_of
    from devexplorer.render.html.peers import measurement_output
    from devexplorer.render.text import machine as text

    if "time_limit" in options:
        options["time_limit_seconds"] = options.pop("time_limit")
    machine = machine_of(dx.measure(**options))
    markup = measurement_output(machine)
    publish_display_data({"text/plain": text.transfers(machine), "text/html": markup})


COMMANDS = {
    "record": Command(
        "profile the rest of the cell", recorded_cell.record_the_rest, *recorded_cell.OPTIONS
    ),
    "watch": Command(
        "show the change in GPU memory under each cell, to find leaks",
        _watch,
        Option("state", "stop watching, but keep the history", "off", "?", choices=("on", "off")),
    ),
    "cells": Command(
        "plot GPU memory after each watched cell",
        _cells,
        Option("demo", "plot the cells of a demo, such as h100", "DEMO", "?", offers=demo_names),
    ),
    "measure": Command(
        "measure copy speeds, and check that copies arrive intact",
        _measure,
        Option("devices", "the GPUs to measure (default: all visible GPUs)", "DEVICE...", "*"),
        Option("--include-busy", "also measure GPUs that other processes are using"),
        Option("--time-limit", "stop after this time (default: 120)", "SECONDS", convert=float),
    ),
}
