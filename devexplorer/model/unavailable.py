"""Keeps the reason whenever a failed call becomes an unknown value."""

from typing import Any

from devexplorer.model.missing import Cause, Missing
from devexplorer.model.records import Unavailable


class UnavailableLog:
    def __init__(self) -> None:
        self._found: dict[tuple[str | None, str], Unavailable] = {}
        self.may_recover = False  # whether asking again could give more

    def add(
        self, field: str, reason: str, device: str | None = None, code: int | None = None
    ) -> None:
        self._found.setdefault((device, field), Unavailable(field, reason, device, code))

    def take(self, answer: Any, field: str, device: str | None = None) -> Any:
        """The answer, or None with its reason noted."""
        if isinstance(answer, Missing):
            self.add(field, answer.reason, device, answer.code)
            self.may_recover |= answer.cause in (Cause.GPU_LOST, Cause.SKIPPED, Cause.OTHER)
            return None
        return answer

    def take_all(self, answers: dict[str, Any], device: str) -> dict[str, Any]:
        return {
            field: self.take(answer, field, device) if type(answer) is Missing else answer
            for field, answer in answers.items()
        }

    def records(self) -> tuple[Unavailable, ...]:
        return tuple(self._found.values())
