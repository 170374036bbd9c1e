"""Has Python report the user's lines: through `sys.monitoring`, or on 3.11 a trace function."""

import dis
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any

from devexplorer.frameworks.torch.dynamo import never_compile
from devexplorer.model.events import LineEvents
from devexplorer.model.interrupts import uninterrupted
from devexplorer.model.systems import register_at_fork
from devexplorer.query.kernel.user_code import is_users_file
from devexplorer.query.profile import line_log
from devexplorer.query.profile.line_log import LineLog, frames_from

_MONITORING: Any = getattr(sys, "monitoring", None)
_TOOL = "devexplorer"
_RESERVED_TOOLS = {0: "a debugger", 1: "coverage"}
_FREE_TOOLS = (4, 3)  # cProfile takes 2, and the cell may run it
_YIELD = dis.opmap["YIELD_VALUE"]
_running: list["LineTimer"] = []


class LineTimer:
    """Times the lines of the thread that makes it, from `start` until `stop` or a full log."""

    def __init__(self) -> None:
        self._log, self._thread = LineLog(), threading.get_ident()
        self._ended_at, self._is_complete = 0.0, True
        self._collections = 0
        self._is_hidden_from_dynamo = False

    def start(self) -> None:
        self._hide_from_dynamo()
        self._collections = _full_collections()
        _running.append(self)
        self._log.move_to(sys._getframe(), is_start=True)
        self._hook([f for f in frames_from(sys._getframe()) if self._is_users(f.f_code)])

    def stop(self) -> None:
        """It may be called again."""
        was_on = self._switch_off()
        if not self._ended_at:
            self._ended_at, self._is_complete = time.perf_counter(), was_on
            self._collections = _full_collections() - self._collections

    def events(self, origin: float) -> LineEvents:
        events = self._log.take(origin, self._ended_at, is_complete=self._is_complete)
        return events._replace(full_collections=self._collections)

    def _is_users(self, code: CodeType) -> bool:
        return bool(self._log.base(code.co_filename))

    def _hide_from_dynamo(self) -> None:
        """Call this whenever a new library file runs, since the cell may be importing torch."""
        if not self._is_hidden_from_dynamo:
            self._is_hidden_from_dynamo = never_compile(self._entry_points())

    def _switch_off(self) -> bool:
        """Tells whether the lines were being reported until now."""
        if self not in _running:
            return False
        with uninterrupted():
            was_on = self._unhook()
            _running.remove(self)
        return was_on

    def _entry_points(self) -> Iterable[Callable[..., object]]:
        """The methods that Python itself calls."""
        raise NotImplementedError

    def _hook(self, running: list[FrameType]) -> None:
        raise NotImplementedError

    def _unhook(self) -> bool:
        raise NotImplementedError


class _Monitor(LineTimer):
    """A library's function is reported once, and then runs at full speed."""

    _tool: int | None = None

    def _callbacks(self) -> dict[int, Callable[..., object]]:
        events = _MONITORING.events
        return {
            events.PY_START: self._on_start,
            events.PY_RESUME: self._on_resume,
            events.LINE: self._on_line,
            events.PY_RETURN: self._on_leave,
            events.PY_UNWIND: self._on_leave,
            events.PY_YIELD: self._on_yield,
        }

    def _entry_points(self) -> Iterable[Callable[..., object]]:
        return self._callbacks().values()

    def _hook(self, running: list[FrameType]) -> None:
        self._tool = next(tool for tool in _FREE_TOOLS if _MONITORING.get_tool(tool) is None)
        _MONITORING.use_tool_id(self._tool, _TOOL)
        for event, callback in self._callbacks().items():
            _MONITORING.register_callback(self._tool, event, callback)
        for frame in running:
            self._on_start(frame.f_code)
        events = _MONITORING.events
        _MONITORING.set_events(self._tool, events.PY_START | events.PY_RESUME | events.PY_UNWIND)

    def _unhook(self) -> bool:
        if self._tool is not None and _MONITORING.get_tool(self._tool) == _TOOL:
            _MONITORING.set_events(self._tool, 0)
            for code in list(self._log.codes.values()):
                _MONITORING.set_local_events(self._tool, code, 0)
            for event in self._callbacks():
                _MONITORING.register_callback(self._tool, event, None)
            _MONITORING.free_tool_id(self._tool)
            if not any(map(_MONITORING.get_tool, range(6))):  # it would restart theirs too
                _MONITORING.restart_events()  # or the next tool with this id would miss functions
        return True

    def _on_start(self, code: CodeType, _offset: int = 0) -> object:
        if id(code) in self._log.codes:
            return None
        if not self._is_users(code):
            self._hide_from_dynamo()
            # Python remembers this, so never for a file that a later recording may follow.
            return None if is_users_file(code.co_filename) else _MONITORING.DISABLE
        if threading.get_ident() == self._thread:
            self._log.codes[id(code)] = code
            events = _MONITORING.events
            watched = events.LINE | events.PY_RETURN | events.PY_YIELD
            _MONITORING.set_local_events(self._tool, code, watched)
        return None

    def _on_resume(self, code: CodeType, _offset: int) -> object:
        answer = self._on_start(code)
        if id(code) in self._log.codes and threading.get_ident() == self._thread:
            self._log.move_to(sys._getframe(1))
        return answer

    def _on_line(self, code: CodeType, number: int) -> None:
        if threading.get_ident() == self._thread:
            log = self._log
            if not log.move(log.bases[code.co_filename] + number, True):
                self._switch_off()

    def _on_leave(self, code: CodeType, *_: object) -> None:
        if id(code) in self._log.codes and threading.get_ident() == self._thread:
            self._log.leave(sys._getframe(1), is_suspended=False)

    def _on_yield(self, *_: object) -> None:
        if threading.get_ident() == self._thread:
            self._log.leave(sys._getframe(1), is_suspended=True)


class _Tracer(LineTimer):
    """Python drops a trace function in which an interrupt lands, and a debugger replaces it."""

    def _entry_points(self) -> Iterable[Callable[..., object]]:
        return self._on_call, self._on_event

    def _hook(self, running: list[FrameType]) -> None:
        for frame in running:
            frame.f_trace = self._on_event
        sys.settrace(self._on_call)

    def _unhook(self) -> bool:
        if was_on := sys.gettrace() == self._on_call:
            sys.settrace(None)
        for frame in frames_from(sys._getframe()):
            if frame.f_trace == self._on_event:
                frame.f_trace = None
        return was_on

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        code = frame.f_code
        if self._log.bases.get(code.co_filename) == 0:
            return None
        if not self._is_users(code):
            self._hide_from_dynamo()
            return None
        self._log.codes[id(code)] = code
        if frame.f_lineno > code.co_firstlineno:  # it goes on after a yield or an await
            self._log.move_to(frame)
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, _argument: object) -> None:
        if self not in _running:
            frame.f_trace = None
        elif event == "line":
            log = self._log
            if not log.move(log.bases[frame.f_code.co_filename] + frame.f_lineno, True):
                self._switch_off()
        elif event == "return":
            self._log.leave(frame, is_suspended=frame.f_code.co_code[frame.f_lasti] == _YIELD)


def _full_collections() -> int:
    """They are only counted: Python would swallow an interrupt in a callback that timed them."""
    return int(gc.get_stats()[-1]["collections"])


def line_timer() -> LineTimer | str:
    """A timer, or the reason why lines cannot be timed."""
    if _running:
        return "another recording is already timing lines"
    if sys.gettrace() is not None:
        return "a debugger or coverage is tracing this thread"
    if _MONITORING is None:
        return _Tracer()
    for tool, what in _RESERVED_TOOLS.items():
        if name := _MONITORING.get_tool(tool):
            return f"{what} ({name}) is running"
    if all(map(_MONITORING.get_tool, _FREE_TOOLS)):
        return "other tools use all the free slots of sys.monitoring"
    return _Monitor()


def hide_own_frames(error: BaseException | None) -> None:
    """Cut our callbacks off a traceback, since an interrupt can land in one."""
    entry = error and error.__traceback__
    while entry and entry.tb_next:
        if entry.tb_next.tb_frame.f_code.co_filename in (__file__, line_log.__file__):
            entry.tb_next = None
        entry = entry.tb_next


def _switch_off_in_child() -> None:
    for timer in _running[:]:  # a DataLoader's worker would pay for lines that nobody reads
        timer._switch_off()


register_at_fork(after_in_child=_switch_off_in_child)
