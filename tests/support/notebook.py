"""Acts as a user who runs out of memory, reads the finding, and follows its fix."""

import re
from types import SimpleNamespace

import pytest

MIB = 2**20
# A workspace that was cut from a freed activation would keep that whole segment reserved.
_CLEAR = """
import sys, torch
if torch.cuda.is_initialized(): torch._C._cuda_clearCublasWorkspaces()
for name in ("tests.support.training", "tests.support.libraries", "features"):
    sys.modules.pop(name, None)  # so that the GPU is measured again
%gpu free --all
del name
"""
_START = """
import devexplorer as dx
from tests.support.training import *
from tests.support.inventory import inventory, lost_since
from tests.support.notebook import compare_releases, unowned_share
releases = compare_releases()
"""


def compare_releases():
    """In the kernel: notes what a dry run predicts before each release, and what that frees."""
    import devexplorer as dx
    from devexplorer.api.release import release

    def compared(device=None, *, dry_run=False, **options):
        results = [release(device, dry_run=each, **options) for each in (True, dry_run)]
        noted.append([[r.reference_bytes, r.reference_bytes + r.cache_bytes] for r in results])
        return results[1]

    noted, dx.release = [], compared
    return noted


def unowned_share():
    """In the kernel: the share of torch's allocated memory that has no owner."""
    import torch

    import devexplorer as dx

    rows = dx.holders().query("framework == 'torch' and variable != '(no name)'")
    unowned = torch.cuda.memory_allocated() - int(rows.bytes.sum())
    # cuBLAS's workspaces are most of what a GPU with no tensors has.
    return unowned / max(torch.cuda.memory_allocated(), 2**32)


class Notebook:
    def __init__(self, kernel):
        self.kernel, self.run, self.value = kernel, kernel.run, kernel.value

    def clear(self):
        self.run("%load_ext devexplorer\n%reset -f")
        self.run(_CLEAR)
        self.run(_START)

    def fail(self, cell):
        """The finding under a cell's error, which must also be the doctor's first."""
        outputs = self.kernel.attempt(cell)
        assert re.search("memory|RESOURCE_EXHAUSTED", outputs.error or "", re.I), outputs
        self.shown = outputs.shown("text/plain")
        finding = self.first_finding()
        (note,) = (text for text in self.shown if text.startswith("ERROR: "))
        print(note)
        assert note.startswith(f"ERROR: {finding.summary} [{finding.code}")
        assert all(line in note for line in finding.fix.splitlines())
        assert self.value("unowned_share()") <= 0.05
        return finding

    def first_finding(self):
        fields = self.value("__import__('dataclasses').asdict(dx.doctor()[0])")
        return SimpleNamespace(**fields)

    def follow(self, fix):
        """Run a fix unread, which must leave the user everything. Gives what it printed."""
        self.run("releases.clear(); had = inventory()")
        print(printed := self.run(fix).stdout)
        assert self.value("lost_since(had)") == []
        ((predicted, freed),) = self.value("releases")
        assert predicted == pytest.approx(freed, rel=0.05, abs=64 * MIB)
        assert not [c for c in self.value("[f.code for f in dx.doctor()]") if c.startswith("oom")]
        return printed

    def choose(self, fix, start):
        """Type the one suggested edit that starts so, as it stands."""
        return self.run(edit(fix, start)).stdout


def divisor(finding):
    return int(re.search(r"Divide .*? by (\d+)", prose(finding.fix))[1])


def prose(fix):
    """A fix's comments, without their line breaks."""
    return " ".join(line[2:] for line in fix.splitlines() if re.match(r"# \S", line))


def edit(fix, start):
    """The code to type for the one suggested edit that starts so."""
    blocks = re.findall(r"(?m)(?:^#     .*\n?)+", fix)
    (code,) = (
        each for block in blocks if (each := re.sub(r"(?m)^#     ", "", block)).startswith(start)
    )
    return code.strip()


def next_step(report):
    """The code in what `%gpu free` printed."""
    return "\n".join(line[4:] for line in report.splitlines() if line.startswith("    "))


def has_line(text, *values):
    """Whether one line of the text has all of these names and numbers."""
    return any(all(value in line for value in values) for line in text.splitlines())


def blamed(finding):
    """A finding's code, and the names that its summary gives in backticks."""
    return [finding.code, *re.findall(r"`(.+?)`", finding.summary)]
