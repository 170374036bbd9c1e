"""The state of the streams that are safe to ask about. Never call this from our own threads."""

from dataclasses import replace

from devexplorer.frameworks.base import LEGACY_STREAMS, PER_THREAD_STREAM
from devexplorer.model.identity import cuda_id
from devexplorer.model.lines import StreamTotal
from devexplorer.model.missing import Missing, known
from devexplorer.model.records import Stream
from devexplorer.query.kernel.contexts import Contexts
from devexplorer.query.kernel.stream_search import FoundStream
from devexplorer.resolver.cuda import NOT_READY

_CAPTURE_IMPLICIT = 906
_NON_BLOCKING = 0x1
_FLAGS = {0: "blocking", _NON_BLOCKING: "non-blocking"}
last_trace: list[StreamTotal] = []  # on devices named `cuda:N`


def read_stream(found: FoundStream, contexts: Contexts | None, skip_reason: str | None) -> Stream:
    """A stream's record, with its state if that is safe to ask and there is no `skip_reason`."""
    handle, ordinal = found.ref.handle, found.ref.ordinal
    stream = Stream(
        framework=found.framework,
        device=found.ref.place or (None if ordinal is None else cuda_id(ordinal)),
        names=tuple(found.names),
        roles=tuple(found.roles),
        handle=handle,
        flags=found.ref.flags,
        note=found.ref.unsafe_reason or skip_reason or _why_not(found, contexts),
    )
    if stream.note or ordinal is None or contexts is None:
        return stream
    with contexts.entered(ordinal) as context:
        return (
            _failed(stream, context) if isinstance(context, Missing) else _query(stream, contexts)
        )


def _why_not(found: FoundStream, contexts: Contexts | None) -> str | None:
    handle, ordinal = found.ref.handle, found.ref.ordinal
    is_token = handle in (*LEGACY_STREAMS, PER_THREAD_STREAM)
    if contexts is None or ordinal not in contexts.active:
        return "this process has no CUDA context for this stream"
    if handle == PER_THREAD_STREAM and "current" not in found.roles:
        return "a query would create this thread's default stream"
    if not is_token and contexts.may_have_been_reset():
        return "the context may have been reset, which destroys its streams"
    return None


def _query(stream: Stream, contexts: Contexts) -> Stream:
    cuda, handle = contexts.cuda, stream.handle
    # Capture status first: any other call on a capturing stream breaks the capture.
    capture = cuda.call("cuStreamIsCapturing", handle)
    if isinstance(capture, Missing):
        if capture.code == _CAPTURE_IMPLICIT:
            return replace(stream, note="a query would break another stream's graph capture")
        return _failed(stream, capture)
    if int(capture):
        return replace(stream, state="capturing", note="a query would break its CUDA graph capture")
    progress = cuda.call("cuStreamQuery", handle)
    if progress is not None and progress.code != NOT_READY:
        return _failed(stream, progress)
    stream_id, priority, flags = answers = [
        cuda.call(f"cuStreamGet{what}", handle) for what in ("Id", "Priority", "Flags")
    ]
    return replace(
        stream,
        state="idle" if progress is None else "busy",
        id=known(stream_id),
        priority=known(priority),
        flags=None if known(flags) is None else _FLAGS[flags & _NON_BLOCKING],
        note=next((answer.reason for answer in answers if isinstance(answer, Missing)), None),
    )


def _failed(stream: Stream, failure: Missing) -> Stream:
    """The stream after a call on it failed. Only the driver's own error makes it "failed"."""
    return replace(stream, state="failed" if failure.code else "not queried", note=failure.reason)
