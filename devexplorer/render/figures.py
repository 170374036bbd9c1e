"""matplotlib figures, made without pyplot so that the user's own backend is left alone."""

import base64
import io
import warnings
from typing import Any, NamedTuple

from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from devexplorer.render.heatmap import Heatmap

_INK = "#14202b"
# Text from outside stays text: no mathtext, no TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_PICTURE_DPI, _SCREEN_DPI = 144, 96
_CELL_INCHES = 0.5
_LARGEST_INCHES = 16.0


class Theme(NamedTuple):
    """A figure inside a page needs no title, since the page names the source."""

    ink: str
    paper: str
    titled: bool


PAPER = Theme(_INK, "white", True)
INLINE = Theme("#7f8891", "none", False)  # legible on a light page and on a dark one


class Picture(NamedTuple):
    uri: str
    width: int


class NotebookFigure(Figure):
    """Shows in a notebook even where pyplot's inline backend was never switched on."""

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure, dpi: int = 100) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # names come from outside, in any script
        figure.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight", facecolor="auto")
    return buffer.getvalue()


def picture(figure: Figure) -> Picture:
    data = base64.b64encode(png(figure, _PICTURE_DPI)).decode()
    return Picture(f"data:image/png;base64,{data}", round(figure.get_figwidth() * _SCREEN_DPI))


def blank_figure(inches: tuple[float, float], title: str, theme: Theme) -> Figure:
    figure = NotebookFigure(figsize=inches, facecolor=theme.paper, layout="constrained")
    if theme.titled:
        figure.suptitle(title, color=theme.ink, fontsize=10, **PLAIN)
    return figure


def say_instead(figure: Figure, why_empty: str, theme: Theme) -> Figure:
    figure.text(0.5, 0.45, why_empty, ha="center", color=theme.ink, wrap=True, **PLAIN)
    return figure


def heatmap_figure(heatmap: Heatmap) -> Figure:
    count = len(heatmap.labels)
    side = min(max(count, 3) * _CELL_INCHES, _LARGEST_INCHES)
    points = min(9.0, side / max(count, 1) * 18)
    figure = blank_figure((side + 4.6, side + 1.3), f"{heatmap.title}\n{heatmap.source}", PAPER)
    if not count:
        return say_instead(figure, "There is no GPU to show.", PAPER)
    axes = figure.subplots()
    axes.imshow([[to_rgb(cell.swatch.fill) for cell in row] for row in heatmap.rows])
    for y, row in enumerate(heatmap.rows):
        for x, (swatch, _) in enumerate(row):
            style = {"color": swatch.ink, "fontsize": points, "in_layout": False, **PLAIN}
            axes.text(x, y, swatch.text, ha="center", va="center", **style)
    edges = [position - 0.5 for position in range(count + 1)]
    for axis, rotation in ((axes.xaxis, 90 if count > 8 else 0), (axes.yaxis, 0)):
        axis.set_ticks(range(count), heatmap.labels, fontsize=points, rotation=rotation, **PLAIN)
        axis.set_ticks(edges, minor=True)
    axes.grid(False)
    axes.grid(which="minor", color="white", linewidth=1.5)
    axes.tick_params(which="both", length=0, labelcolor=_INK, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    legend = figure.legend(
        handles=[
            Patch(facecolor=s.fill, label=": ".join(filter(None, (s.text, s.meaning))))
            for s in heatmap.legend
        ],
        loc="outside right center",
        frameon=False,
        fontsize=9,
        labelcolor=_INK,
    )
    for text in legend.get_texts():
        text.set(**PLAIN)
    return figure
