"""Keeps hours of a recording's samples in bounded memory, with every peak and mean intact."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from devexplorer.model.records import GPM_FIELDS, Sample
from devexplorer.model.work import CHILDREN_MEMORY, PROCESS_MEMORY, THROTTLED, Tally

MAX_SAMPLES = 6000  # for each device: five minutes at 20 Hz
_AVERAGED = ("utilization_percent", "power_watts", *GPM_FIELDS)
_BOTH_EXTREMES = (
    "memory_used_bytes",
    PROCESS_MEMORY,
    CHILDREN_MEMORY,
    "utilization_percent",
    "power_watts",
    "sm_clock_mhz",
    "sm_active_percent",
)
_PEAKED = tuple(dict.fromkeys((*_BOTH_EXTREMES, "temperature_celsius", *GPM_FIELDS)))
_STRETCHES = 150  # each keeps about two dozen samples at most, so thinning always frees space


class Series:
    def __init__(self) -> None:
        self._samples: defaultdict[str, list[Sample]] = defaultdict(list)
        self._sums: dict[tuple[str, str], tuple[float, int]] = {}
        self.thinned = False

    def add_reading(self, sample: Sample) -> None:
        now = sample.telemetry
        throttled = None if now.throttle_reasons is None else bool(now.throttle_reasons)
        values = {THROTTLED: throttled, **{name: getattr(now, name) for name in _AVERAGED}}
        known = ((name, value) for name, value in values.items() if value is not None)
        self.add([sample], (Tally(sample.device, name, float(value)) for name, value in known))

    def add(self, samples: Iterable[Sample], tallies: Iterable[Tally]) -> None:
        for sample in samples:
            kept = self._samples[sample.device]
            kept.append(sample)
            if len(kept) > MAX_SAMPLES:
                kept[:], self.thinned = _thin(kept), True
        for tally in tallies:
            total, count = self._sums.get((tally.device, tally.measure), (0, 0))
            self._sums[tally.device, tally.measure] = total + tally.total, count + tally.count

    def samples(self) -> tuple[Sample, ...]:
        everything = (sample for kept in self._samples.values() for sample in kept)
        return tuple(sorted(everything, key=lambda sample: sample.time))

    def tallies(self) -> tuple[Tally, ...]:
        return tuple(Tally(*key, *sums) for key, sums in self._sums.items())


def _thin(samples: list[Sample]) -> list[Sample]:
    """A subset of the samples that keeps the outline of the full series."""
    step = max(samples[-1].time - samples[0].time, 1e-6) / _STRETCHES
    stretches = groupby(samples, key=lambda sample: (sample.time - samples[0].time) // step)
    return [sample for _, stretch in stretches for sample in _extremes(list(stretch))]


def _extremes(stretch: list[Sample]) -> Iterator[Sample]:
    chosen = {0, len(stretch) - 1}
    for name in _PEAKED:
        values = ((sample.value(name), position) for position, sample in enumerate(stretch))
        if known := [(value, position) for value, position in values if value is not None]:
            chosen.add(max(known, key=itemgetter(0))[1])
            if name in _BOTH_EXTREMES:
                chosen.add(min(known, key=itemgetter(0))[1])
    chosen.update({s.telemetry.throttle_reasons: i for i, s in enumerate(stretch)}.values())
    return (stretch[position] for position in sorted(chosen))
