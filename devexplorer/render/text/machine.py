"""A machine as plain text, for terminals."""

from devexplorer.analysis.doctor import examine
from devexplorer.analysis.fleet import outliers
from devexplorer.analysis.lookup import why_no_devices
from devexplorer.analysis.peers import peer_matrix
from devexplorer.model import units
from devexplorer.model.cleaning import cleaned
from devexplorer.model.commands import program
from devexplorer.model.records import Device, Machine, as_value
from devexplorer.model.text import printable
from devexplorer.render import formatting
from devexplorer.render.text.columns import columns
from devexplorer.render.text.findings import finding_text
from devexplorer.render.views import bar, fleet, measurement
from devexplorer.render.views.allocators import MOST_HOLDERS, remarks
from devexplorer.render.views.cells import footer, no_context
from devexplorer.render.views.heatmap import why_too_large
from devexplorer.render.views.problems import problems
from devexplorer.render.views.roles import in_words, role_slices

_LONGEST_COMMAND = 70


def report(machine: Machine) -> str:
    machine = cleaned(machine)
    heading = printable(
        " · ".join([formatting.source_name(machine), *formatting.host_facts(machine)])
    )
    if machine.members:
        return "\n\n".join(filter(None, [heading, *_cluster(machine)]))
    findings = examine(machine) if formatting.is_pasted_error(machine) else []
    told = "\n\n".join(map(finding_text, findings))
    if not machine.devices:
        return (
            f"{heading}\n\n{told}" if told else f"{heading}\n{printable(why_no_devices(machine))}"
        )
    sections = [
        heading,
        told,
        columns(
            (
                "Device",
                "Number" if machine.other_devices() else "CUDA",
                "Name",
                "Memory",
                "Util",
                "Temp",
                "Power",
                "Throttle",
            ),
            [_load_row(device) for device in formatting.in_order(machine).devices],
        ),
        columns(
            ("Device", "PCI address", "UUID"),
            [(device.label, device.pci_bus_id, device.uuid) for device in machine.devices],
        ),
        _peers(machine),
        transfers(machine),
        _processes(machine),
        _streams(machine),
        "\n".join(
            printable(f"! {problem}")
            for problem in (*problems(machine), *formatting.report_notes(machine))
        ),
    ]
    return "\n\n".join(filter(None, sections))


def compact(machine: Machine) -> str:
    """A line for each device that the kernel can use."""
    rows = [
        (
            *(row.naming.label, row.naming.badge[0], units.size(own)),
            " / ".join(map(units.size, row.memory[:2])),
            units.quantity(*row.utilization[:2]),
            row.reading and row.reading.verdict,
        )
        for row, own, _ in bar.lines(machine)
    ]
    table = columns(("Device", "Number", "This kernel", "Memory", "Util", "Reading"), rows)
    body = table if rows else printable(bar.why_empty(machine))
    problems = (printable(f"! {problem}") for problem in bar.problems_of(machine))
    return "\n".join([printable(formatting.source_name(machine)), body, *problems])


def holders(machine: Machine) -> str:
    labels = formatting.device_titles(machine)
    roles = [
        printable(f"{labels.get(device, device)}: {in_words(slices)}")
        for device, slices in role_slices(machine.roles).items()
    ]
    shares = [
        (
            s.variable,
            labels.get(s.device, s.device),
            *map(units.size, (s.alone_bytes, s.shared_bytes, s.activation_bytes)),
        )
        for s in machine.shares[:MOST_HOLDERS]
    ]
    storages = [
        (
            *(h.path, units.size(h.bytes), h.role, h.shape if h.dtype else None, h.dtype),
            ", ".join(flag for flag, _ in remarks(h)),
        )
        for h in machine.holders[:MOST_HOLDERS]
    ]
    blocks = (
        "\n".join(roles),
        columns(("By variable", "Device", "Alone", "Shared", "Activations"), shares),
        columns(("Largest storages", "Size", "Role", "Shape", "Type", ""), storages),
    )
    return "\n\n".join(filter(None, blocks))


def transfers(machine: Machine) -> str:
    header = ("Copy", "Route", "Advertised", "Outcome", "Bandwidth", "Latency")
    rows = [
        (
            measurement.ends(machine, t),
            t.route,
            measurement.ADVERTISED[t.advertised] or "",
            t.outcome,
            *(
                units.measure(name, getattr(t, name))
                for name in ("bandwidth_gb_per_second", "latency_microseconds")
            ),
        )
        for t in machine.transfers
    ]
    notes = (*measurement.problems(machine), *measurement.omissions(machine))
    return "\n".join([columns(header, rows), *map(printable, notes)]) if rows else ""


def cells(machine: Machine) -> str:
    if why_empty := no_context(machine):
        return why_empty
    rows = [(run.number, run.source[:40], footer(run)) for run in machine.cells]
    table = columns(("Cell", "Source", "Change"), rows)
    return f"{printable(formatting.source_name(machine))}\n{table}"


def _load_row(device: Device) -> tuple[object, ...]:
    now = device.telemetry
    return (
        device.label,
        formatting.cuda_name(device),
        device.name,
        f"{units.size(now.memory_used_bytes)} / {units.size(now.memory_total_bytes)}",
        units.quantity(now.utilization_percent, "%"),
        units.quantity(now.temperature_celsius, "°C"),
        units.quantity(now.power_watts, "W"),
        as_value(now.throttle_reasons),
    )


def _peers(machine: Machine) -> str:
    """The table of links, or where their types are unknown, that of peer access."""
    if not machine.links:
        return ""
    if reason := why_too_large(machine):
        return reason
    has_types = any(link.kind for link in machine.links)
    ends, rows = peer_matrix(machine, "link" if has_types else "access")
    if not has_types:
        rows = [list(map(measurement.ADVERTISED.get, row)) for row in rows]
    elif len(ends) < 2:
        return ""
    labelled = [(end.label, *row) for end, row in zip(ends, rows, strict=True)]
    return columns(("Links" if has_types else "Access", *(end.label for end in ends)), labelled)


def _cluster(cluster: Machine) -> list[str]:
    seen, odd = fleet.worker_devices(cluster), list(outliers(cluster))
    workers = [(w.host, w.name, seen[w.name], w.problem or "") for w in cluster.workers]
    hosts = [(*row[:-1], row.problem or "") for row in fleet.host_rows(cluster)]
    return [
        columns(("Host", "GPUs", "Driver", "CUDA", ""), hosts),
        columns(("Odd one out", "Differs in", "It has", "Most have"), odd) if odd else "",
        columns(("Host", "Worker", "Sees", ""), workers) if workers else "",
    ]


def _processes(machine: Machine) -> str:
    labels, rows = formatting.device_titles(machine), []
    for process in formatting.processes_in_order(machine):
        command = " ".join(program(process.command or ""))[:_LONGEST_COMMAND]
        if process.notebook:
            command = f"the kernel of {process.notebook}"
        if process.origin not in ("this machine", "unknown"):
            command = f"({process.origin}) {command}"
        elif machine.is_desktop_program(process):
            command = f"({formatting.process_kind(machine, process)}) {command}"
        size = units.size(process.memory_bytes)
        rows.append((labels[process.device], process.pid, process.user, size, command))
    return columns(("Device", "PID", "User", "Memory", "Program"), rows) if rows else ""


def _streams(machine: Machine) -> str:
    labels = formatting.device_titles(machine)
    rows = [
        (labels.get(s.device), ", ".join((*s.names, *s.roles)), s.framework, s.id, s.state)
        for s in machine.streams
    ]
    return columns(("Device", "Stream", "Framework", "Id", "State"), rows) if rows else ""
