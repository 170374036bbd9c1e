"""One process's part of a recording. Part of the snapshot format, like `records`."""

from dataclasses import dataclass

from devexplorer.model.allocations import MemoryTimeline, PeakPart
from devexplorer.model.lines import Coverage, GpuTime, LineTime, Stall
from devexplorer.model.work import AllocatorChange, Lane, Trace


@dataclass(frozen=True, slots=True)
class Profile:
    """What was measured inside one process. Samples of a whole GPU belong to the `Machine`."""

    pid: int | None = None
    allocator_changes: tuple[AllocatorChange, ...] = ()
    # With --memory.
    peak_parts: tuple[PeakPart, ...] = ()
    memory_timelines: tuple[MemoryTimeline, ...] = ()
    # With --trace.
    trace: Trace | None = None
    lanes: tuple[Lane, ...] = ()
    # With --lines.
    coverage: Coverage | None = None
    lines: tuple[LineTime, ...] = ()
    stalls: tuple[Stall, ...] = ()
    # With either of those two.
    gpu_times: tuple[GpuTime, ...] = ()

    def gpu_time(self, device: str) -> GpuTime | None:
        return next((time for time in self.gpu_times if time.device == device), None)

    def gpu_seconds(self) -> float:
        return sum(time.busy_seconds for time in self.gpu_times)

    def line_seconds(self) -> float:
        return sum(line.wall_seconds for line in self.lines)
