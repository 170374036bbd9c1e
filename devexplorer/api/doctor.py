"""What is wrong, and what to do about it."""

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
from devexplorer.query.kernel.state import read_kernel
from devexplorer.query.machine.reader import reread, with_probes
from devexplorer.render.text import bug_report, findings


class Findings(Sequence[Finding]):
    """The doctor's findings, worst first. `snapshot` has the facts that they rest on.

    `checked` lists the checks that ran, and `unchecked` those that lacked their facts.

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
    """The findings as text, with their fixes as a shell would run them."""
    return findings.as_text(found._machine, found, in_a_shell=True)


def doctor(source: Snapshot | None = None, *, deep: bool = False) -> Findings:
    """What is wrong with this kernel, or with the snapshot `source`, worst first.

    After a cell failed with a GPU error, the finding that was shown under it comes first.
    Each finding has a `code`, `severity`, `summary`, `evidence`, `fix`, `needs_restart` and
    `needs_admin`. With `deep`, a helper process also puts each visible GPU to work for a moment.

    >>> [finding.code for finding in dx.doctor(dx.demo("pcie-mig"))]
    ['index-mismatch']
    """
    if source is not None:
        if deep:
            raise DevExplorerError(
                "Deep checks try out this machine's GPUs, so leave out the snapshot, file or demo."
            )
        return Findings(machine_of(source))
    return examine_here(deep, DOCTOR_WAIT_SECONDS)


def examine_here(deep: bool, wait_seconds: float) -> Findings:
    machine = with_failure(reread(read_kernel(scan_budget=0), wait_seconds), last_failure())
    return Findings(with_probes(machine) if deep else machine)
