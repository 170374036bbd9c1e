"""The state of the streams that are safe to ask about. Never call this from our own threads."""

from dataclasses import replace

from devexplorer.frameworks.base import LEGACY_STREAMS, PER_THREAD_STREAM
from devexplorer.model.identity import cuda_id
from devexplorer.model.records import Stream
from devexplorer.model.unavailable import Missing, known
from devexplorer.query.kernel.contexts import Contexts
from devexplorer.query.kernel.stream_search import Sighting
from devexplorer.resolver.cuda import NOT_READY

_CAPTURE_IMPLICIT = 906
_NON_BLOCKING = 0x1


def read_stream(sighting: Sighting, contexts: Contexts | None, hands_off: str | None) -> Stream:
    """`hands_off` is a reason to query no stream at all."""
    handle, ordinal = sighting.ref.handle, sighting.ref.ordinal
    stream = Stream(
        framework=sighting.framework,
        device=sighting.ref.place or (None if ordinal is None else cuda_id(ordinal)),
        names=tuple(sighting.names),
        roles=tuple(sighting.roles),
        handle=handle,
        flags=sighting.ref.flags,
        note=sighting.ref.doubt or hands_off or _objection(sighting, contexts),
    )
    if stream.note or ordinal is None or contexts is None:
        return stream
    with contexts.entered(ordinal) as context:
        return (
            _failed(stream, context) if isinstance(context, Missing) else _query(stream, contexts)
        )


def _objection(sighting: Sighting, contexts: Contexts | None) -> str | None:
    handle, ordinal = sighting.ref.handle, sighting.ref.ordinal
    is_token = handle in (*LEGACY_STREAMS, PER_THREAD_STREAM)
    if contexts is None or ordinal not in contexts.active:
        return "this kernel has no context for it"
    if handle == PER_THREAD_STREAM and "current" not in sighting.roles:
        return "a query would create this thread's default stream"
    if not is_token and contexts.may_have_been_reset():
        return "a context may have been reset, which destroys its streams"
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
        return replace(stream, state="capturing", note="asking more would break the graph capture")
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
        flags=None if known(flags) is None else _flag_words(flags),
        note=next((answer.reason for answer in answers if isinstance(answer, Missing)), None),
    )


def _flag_words(flags: int) -> str:
    return "non-blocking" if flags & _NON_BLOCKING else "blocking"


def _failed(stream: Stream, failure: Missing) -> Stream:
    """Only the driver's own error makes it failed; the bindings' trouble does not."""
    return replace(stream, state="failed" if failure.code else "not queried", note=failure.reason)
