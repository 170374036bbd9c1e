"""Other tools' text as records: one format a file, recognised by content."""

from collections.abc import Iterator, Sequence

from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Machine
from devexplorer.reports import (
    device_query,
    environment,
    p2p_test,
    rocm_topology,
    smi_csv,
    smi_list,
    smi_table,
    smi_topology,
    smi_xml,
    xpu_discovery,
    xpu_properties,
    xpu_topology,
)
from devexplorer.reports.lines import Format, Lines
from devexplorer.reports.merge import merge
from devexplorer.reports.report import Report

_READERS = (
    smi_table,
    smi_list,
    smi_xml,
    smi_csv,
    smi_topology,
    device_query,
    p2p_test,
    environment,
    xpu_discovery,
    xpu_topology,
    xpu_properties,
    rocm_topology,
)
FORMATS: tuple[Format, ...] = tuple(reader.FORMAT for reader in _READERS)


def read_reports(texts: Sequence[tuple[str, str]]) -> Machine:
    """The one machine that these texts describe. Each comes with its name, for messages."""
    return merge([report for name, content in texts for report in _reports_in(name, content)])


def _reports_in(name: str, content: str) -> Iterator[Report]:
    lines, found = Lines(name, content, FORMATS), False
    while lines.seek_report():
        start, form = lines.number, lines.format
        if report := form.read(lines):
            found = True
            report.name, report.file, report.line = report.name or form.name, name, start
            yield report
        if lines.number == start:
            lines.advance()
    if not found:
        smi_csv.refuse_headless(Lines(name, content, ()))
        width = max(len(form.name) for form in FORMATS)
        raise DevExplorerError(
            f"{name} is not a devexplorer snapshot, nor a report that can be read. These can:\n"
            + "\n".join(f"  {form.name:<{width}}  {form.command}" for form in FORMATS)
        )
