"""Finds known GPU errors in a text: one message, a traceback or a whole log."""

import re
from collections.abc import Iterator
from dataclasses import astuple
from functools import cache
from typing import get_args

from devexplorer.model.failure import ErrorFigures
from devexplorer.model.gpu_errors import GpuError, Symptom
from devexplorer.model.identity import cuda_version
from devexplorer.model.vendors import AMD, INTEL, NVIDIA
from devexplorer.reports.errors.cuda_codes import code_wordings
from devexplorer.reports.errors.figures import LONGEST_MESSAGE, read_figures
from devexplorer.reports.errors.messages import message_wordings
from devexplorer.reports.errors.squeezed import Squeezed, squeezed_forms
from devexplorer.reports.errors.wording import Wording

WORDINGS = (*code_wordings(), *message_wordings())
_PIECE, _OVERLAP = 2**20, 2**14
_NEAR = 100
_FRAMEWORK = re.compile("torch|cupy|jax|tensorflow|numba")
_OTHER_VENDORS = {
    # The text has no spaces, so "multiproc map" has "rocm" in it.
    AMD: re.compile(
        "hip(?:error|failure|outof|gpus)|use_hip|(?<!p)rocm|rocblas|hsa_(?:status|over)"
    ),
    INTEL: re.compile("xpuoutof"),
}
_WINDOWS = ("\\site-packages\\", "[WinError ", "nvcuda.dll")


def read_errors(text: str) -> tuple[GpuError, ...]:
    """One error for each symptom in the text, causes first. It takes linear time."""
    found: dict[Wording, GpuError] = {}
    pending = dict.fromkeys(WORDINGS)
    for first_line, piece in _pieces(text):
        for wording, squeezed, start, error in _search(list(pending), piece, first_line):
            found[wording] = error
            if len(squeezed.text) - start > LONGEST_MESSAGE:  # or the next piece has more of it
                del pending[wording]
    errors = [found[wording] for wording in WORDINGS if wording in found]
    groups = ([each for each in errors if each.symptom == symptom] for symptom in get_args(Symptom))
    return tuple(min(group, key=_unknowns) for group in groups if group)


def memory_figures(text: str) -> ErrorFigures | None:
    """The sizes in an out-of-memory message, or None for any other error."""
    return next((error.figures for error in read_errors(text)), None)


def shows_windows(text: str) -> bool:
    return any(sign in text for sign in _WINDOWS)


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    """Overlapping parts, each with its first line's number, so that no log is copied whole."""
    line = 1
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE + _OVERLAP]
        yield line, piece.replace("\r\n", "\n").replace("\r", "\n")
        end = start + _PIECE
        line += sum(text.count(mark, start, end) for mark in "\r\n")
        line -= text.count("\r\n", start, end + 1)


def _search(
    wordings: list[Wording], piece: str, first_line: int
) -> Iterator[tuple[Wording, Squeezed, int, GpuError]]:
    for squeezed in squeezed_forms(piece):
        has = cache(squeezed.text.__contains__)
        for wording in [each for each in wordings if all(map(has, each.anchors))]:
            if match := wording.find(squeezed):
                wordings.remove(wording)
                yield wording, squeezed, match[0], _error(wording, squeezed, *match, first_line)


def _error(
    wording: Wording,
    squeezed: Squeezed,
    start: int,
    words: str,
    fields: dict[str, str],
    first_line: int,
) -> GpuError:
    before = squeezed.text[max(start - LONGEST_MESSAGE, 0) : start]
    after = squeezed.text[start : start + LONGEST_MESSAGE]
    nearest = [*_FRAMEWORK.findall(before)[-1:], *_FRAMEWORK.findall(after), None]
    near = before[-_NEAR:] + after[:_NEAR]
    figures = None
    if wording.symptom == "out of memory":
        figures = read_figures(after, wording.framework)
    elif wording.symptom == "library failed":
        figures = ErrorFigures(is_indirect=True)
    driver, digits = int(fields.get("driver", 0)), fields.get("capability", "").replace(".", "")
    return GpuError(
        wording.symptom,
        words,
        framework=wording.framework or nearest[0],
        vendor=next((name for name, sign in _OTHER_VENDORS.items() if sign.search(near)), NVIDIA),
        line=first_line + squeezed.line_at(start),
        driver_cuda_version=cuda_version(driver) if driver else None,
        capability=f"{digits[:-1]}.{digits[-1]}" if digits else None,
        library=fields.get("library"),
        address=fields.get("address"),
        places=tuple(fields[name].lower() for name in fields if name in ("place", "other")),
        figures=figures,
    )


def _unknowns(error: GpuError) -> int:
    """The number of missing details. For each symptom, the most detailed error is kept."""
    details = error.driver_cuda_version, error.capability, error.library, error.address
    figures = astuple(error.figures or ErrorFigures())
    return [*details, error.places or None, error.vendor != NVIDIA or None, *figures].count(None)
