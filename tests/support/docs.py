"""The examples in the docs and the notebooks, and how to run them.

A `python` block is a notebook cell, and a `python gpu` block is one that needs GPU memory. An `sh`
block is a shell command. A `text` block quotes the output of the block before it, or only the start
of that output if its last line is `...`.
"""

import os
import re
import subprocess
import sysconfig
from typing import NamedTuple

import nbformat

from tests.support.simulated import ROOT

BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
_TRAIN_PY = "raise RuntimeError('CUDA error: device-side assert triggered')"


class Example(NamedTuple):
    language: str
    code: str
    quoted: str | None = None

    @property
    def is_set_up(self):
        """Whether it installs devexplorer or runs its tests, which no test can do in place."""
        return self.language in ("sh", "powershell") and "pip install" in self.code


def examples(page):
    found = []
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "text":
            assert found[-1].quoted is None, f"no example comes before this output:\n{text}"
            found[-1] = found[-1]._replace(quoted=text)
        else:
            found.append(Example(language, text))
    return found


def run_page(page, kernel, simulation):
    """Run a page's examples in order, and yield each with its output."""
    for example in examples(page):
        if example.is_set_up:
            continue
        if example.language == "python gpu":
            kernel.run("from tests.support import host_card; host_card.plug_in()")
        is_shell = example.language == "sh"
        output = (
            _run_shell(example.code, simulation) if is_shell else run_cell(example.code, kernel)
        )
        yield example, "".join(f"{line.rstrip()}\n" for line in output.strip("\n").splitlines())


def run_cell(code, kernel):
    outputs = kernel.run(code)
    assert outputs.stderr == ""
    return outputs.stdout + "\n".join(outputs.shown("text/plain"))


def _run_shell(command, simulation):
    (simulation.folder / "train.py").write_text(_TRAIN_PY)
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        command,
        shell=True,
        cwd=simulation.folder,
        env=simulation.environment | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    assert result.stderr == ""
    assert result.returncode == ("train.py" in command)  # the doctor exits with 1 for an error
    return result.stdout


def code_cells(name):
    return _cells(ROOT / f"notebooks/{name}.ipynb", "code")


def prose(path):
    """The Markdown of a page or a notebook, without its code blocks."""
    if path.suffix == ".ipynb":
        return "\n\n".join(cell.source for cell in _cells(path, "markdown"))
    return BLOCK.sub("", path.read_text("utf-8"))


def _cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]
