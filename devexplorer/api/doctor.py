"""`dx.doctor`: finds GPU problems and says how to fix them."""

from collections.abc import Sequence
from typing import overload

from devexplorer.analysis.doctor import examine
from devexplorer.analysis.doctor.checks import coverage
from devexplorer.analysis.doctor.finding import Finding
from devexplorer.api.last_error import DOCTOR_WAIT_SECONDS, last_failure, with_failure
from devexplorer.api.snapshot import Snapshot, machine_of
from devexplorer.model.cleaning import cleaned
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Machine
from devexplorer.query.kernel.state import read_this_process
from devexplorer.query.machine.reader import reread, with_probes
from devexplorer.render.text import bug_report, findings


class Findings(Sequence[Finding]):
    """The doctor's findings, worst first. `snapshot` has the data that they are based on.

    `checked` lists the checks that ran, and `unchecked` those that could not run.

    >>> dx.doctor(dx.demo("pcie-mig"))[0].summary
    'CUDA and nvidia-smi number the GPUs differently'
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = cleaned(machine)  # findings quote the records, and are shown and shared
        self._findings = examine(self._machine)
        self.snapshot = Snapshot(machine)
        self.checked, self.unchecked = coverage(machine)

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> list[Finding]: ...
    def __getitem__(self, index: int | slice) -> Finding | list[Finding]:
        return self._findings[index]

    def __len__(self) -> int:
        return len(self._findings)

    def to_markdown(self) -> str:
        """The findings as a bug report, without user names, home paths or command lines.

        >>> dx.doctor(dx.demo("pcie-mig")).to_markdown().splitlines()[0]
        '## devexplorer doctor: 1 note'
        """
        return bug_report.as_markdown(self._machine)

    def __repr__(self) -> str:
        return findings.as_text(self._machine, self._findings)

    def _repr_html_(self) -> str:
        from devexplorer.render.html import doctor, header, templating

        return templating.standalone(header.header(self._machine), doctor.findings(self._machine))


def for_a_shell(found: Findings) -> str:
    """The findings as text, with their fixes written as shell commands."""
    return findings.as_text(found._machine, found, in_a_shell=True)


def doctor(source: Snapshot | None = None, *, deep: bool = False) -> Findings:
    """Finds GPU problems in this process, or in the snapshot `source`. The worst comes first.

    If the last error in the notebook was a GPU error, its finding comes first.
    Each finding has a `code`, `severity`, `summary`, `evidence`, `fix`, `needs_restart` and
    `needs_admin`. With `deep`, a helper process also runs a short test on each visible GPU.

    >>> [finding.code for finding in dx.doctor(dx.demo("pcie-mig"))]
    ['index-mismatch']
    """
    if source is None:
        return examine_here(deep, DOCTOR_WAIT_SECONDS)
    if deep:
        raise DevExplorerError(
            "Deep checks test this machine's GPUs, so they cannot run on a snapshot, file or demo."
        )
    return Findings(machine_of(source))


def examine_here(deep: bool, wait_seconds: float) -> Findings:
    machine = with_failure(reread(read_this_process(scan_budget=0), wait_seconds), last_failure())
    return Findings(with_probes(machine) if deep else machine)
