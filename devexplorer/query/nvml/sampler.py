"""One recording's samples, taken on time whatever the user's process is doing."""

import time

from devexplorer.model.missing import known
from devexplorer.model.records import Machine, Sample
from devexplorer.model.unavailable import WHOLE_DEVICE, UnavailableLog
from devexplorer.model.work import ENERGY, MISSED_SAMPLES, PROCESS_MEMORY, Span, Tally
from devexplorer.query.common.series import Series
from devexplorer.query.nvml.fields import Field
from devexplorer.query.nvml.gpm import Gpm
from devexplorer.query.nvml.gpu_users import GpuUsers
from devexplorer.query.nvml.gpus import Gpu
from devexplorer.query.nvml.processes import bytes_by_pid, client_bytes
from devexplorer.query.nvml.telemetry import read_telemetry

_GPM_SECONDS = 0.2
_ENERGY = Field(ENERGY, "Power and heat", ("TotalEnergyConsumption",))


class Sampler:
    def __init__(self, gpus: list[Gpu], interval_seconds: float) -> None:
        self._gpus, self._interval = gpus, interval_seconds
        self._gpm, self._series, self._unavailable = Gpm(), Series(), UnavailableLog()
        self._users = {gpu.id: GpuUsers(gpu) for gpu in gpus}
        self._gpm_due = self.due = time.monotonic()

    def sample(self, *, last: bool = False) -> None:
        now = time.monotonic()
        if with_gpm := last or now >= self._gpm_due - self._interval / 2:
            self._gpm_due = now + _GPM_SECONDS
        for gpu in self._gpus:
            taken_at, gpm = time.time(), self._gpm.read(gpu) if with_gpm else {}
            telemetry = read_telemetry(gpu, gpm, self._unavailable)
            self._series.add_reading(Sample(taken_at, gpu.id, telemetry, *self._memory(gpu)))
            self._unavailable.take(gpu.handle, WHOLE_DEVICE, gpu.id)
            if last:
                self._gpm.close(gpu)
        if now >= self.due:
            self.due = max(self.due + self._interval, now + self._interval / 2)

    def _memory(self, gpu: Gpu) -> tuple[int | None, int | None]:
        """The memory of the user's process on a GPU, and that of its child processes."""
        sizes, users = bytes_by_pid(gpu), self._users[gpu.id]
        listed = known(sizes) or {}
        children = [known(size) for pid, size in listed.items() if users.relation(pid) == "child"]
        ours = self._unavailable.take(client_bytes(sizes), PROCESS_MEMORY, gpu.id)
        return ours, sum(filter(None, children)) or None

    def note_restart(self) -> None:
        reason = (
            "the helper process was restarted, so some samples, and perhaps a peak, are missing"
        )
        self._unavailable.add(MISSED_SAMPLES, reason)

    def count_energy(self, sign: int) -> None:
        """Tally the energy counter: negated at the start, so that the end's leaves the use."""
        for gpu in self._gpus:
            millijoules = self._unavailable.take(gpu.read([_ENERGY])[ENERGY], ENERGY, gpu.id)
            if millijoules is not None:
                self._series.add((), [Tally(gpu.id, ENERGY, sign * millijoules / 1000)])

    def take_samples(self) -> Machine:
        """All that was read since the last time."""
        series, self._series = self._series, Series()
        unavailable, self._unavailable = self._unavailable, UnavailableLog()
        return Machine(
            span=Span(0, 0, self._interval, thinned=series.thinned),
            samples=series.samples(),
            tallies=series.tallies(),
            gpu_users=tuple(user for users in self._users.values() for user in users.take()),
            unavailable=unavailable.records(),
        )
