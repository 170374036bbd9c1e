"""The IPython extension. Loading it must stay instant."""

import sys
from typing import Any

from devexplorer.magics import commands, hooks
from devexplorer.query import initialisation

_NAMES = ("gpu", "devexplorer")


def load(shell: Any) -> None:
    def gpu(line: str) -> object:
        """Explore this machine's GPUs. `%gpu help` lists the commands."""
        return commands.run(shell, line)

    for name in _NAMES:
        shell.register_magic_function(gpu, "line", name)
    initialisation.start_watching()
    shell.events.register("post_run_cell", hooks.after_cell)


def unload(shell: Any) -> None:
    shell.events.unregister("post_run_cell", hooks.after_cell)
    for name in _NAMES:
        shell.magics_manager.magics["line"].pop(name, None)
        vars(shell.magics_manager.user_magics).pop(name, None)
    # What was never imported has nothing to stop.
    if ticker := sys.modules.get("devexplorer.widgets.ticker"):
        ticker.TICKER.close_all()
    if machine := sys.modules.get("devexplorer.query.machine"):
        machine.stop_helpers()
