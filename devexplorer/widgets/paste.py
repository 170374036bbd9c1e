"""The box for pasting other tools' output, and the button for uploading it."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w

from devexplorer import log
from devexplorer.api.files import from_contents, parse
from devexplorer.api.snapshot import Snapshot
from devexplorer.api.storage import decode
from devexplorer.model.errors import DevExplorerError
from devexplorer.render.html import header
from devexplorer.widgets import parts

_HINT = "Paste a GPU error, a log, or output from nvidia-smi, collect_env, rocm-smi, …"
# The server drops a large upload without telling Python, so the warning has to come first.
_LIMIT = (
    '<span class="dx-note">&nbsp;Uploads are limited to 10 MB. For a larger file, run '
    '<span class="dx-code">%gpu open FILE</span>.</span>'
)


class PasteBox:
    """The box in `widget`, which `toggle` opens. Unreadable text stays there, with the reason."""

    def __init__(self, show: Callable[[Snapshot], None]) -> None:
        self._show = show
        self._text = w.Textarea(placeholder=_HINT, rows=8, layout={"width": "100%"})
        self._text.add_class("dx-paste")
        self._problem = w.HTML()
        read = w.Button(description="Show", tooltip="Show the pasted text in the explorer")
        read.on_click(lambda _button: self._attempt(lambda: parse(self._text.value)))
        self._controls = parts.controls(read, self._new_upload(), w.HTML(_LIMIT))
        self.widget = w.VBox([self._text, self._controls, self._problem])
        self.widget.layout.display = "none"
        self.toggle = w.ToggleButton(description="Paste", tooltip="Open an error, report or file")
        self.toggle.observe(self._on_toggle, "value")

    def _new_upload(self) -> Any:
        upload = w.FileUpload(description="Upload", multiple=True)
        upload.observe(self._on_upload, "value")
        return upload

    def _renew_upload(self) -> None:
        """Replace the button: a used one ignores the same file, or every file after a failure."""
        read, used, limit = self._controls.children
        self._controls.children = (read, self._new_upload(), limit)
        parts.close(used)

    def _on_toggle(self, change: Any) -> None:
        if change["new"]:
            self._renew_upload()
        self.widget.layout.display = None if change["new"] else "none"

    def _on_upload(self, change: Any) -> None:
        files = change["new"]
        # ipywidgets 7 gives a dictionary, and ipywidgets 8 gives a tuple.
        named = files.items() if isinstance(files, dict) else ((f["name"], f) for f in files)
        if contents := [(name, decode(bytes(file["content"]))) for name, file in named]:
            self._attempt(lambda: from_contents(contents, [name for name, _ in contents]))
            self._renew_upload()

    def _attempt(self, read: Callable[[], Snapshot]) -> None:
        problem = None
        try:
            self._show(read())
            self.toggle.value, self._text.value = False, ""  # a widget's state may be saved
        except Exception as error:  # noqa: BLE001 (a click has no cell to show an error in)
            is_ours = isinstance(error, DevExplorerError)
            problem = str(error) if is_ours else log.caught(error, "reading a paste")
        self._problem.value = header.notice(problem)
