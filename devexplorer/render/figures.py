"""matplotlib figures, made without pyplot so that the user's own backend is left alone."""

import io
import warnings

from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from devexplorer.render.heatmap import Heatmap

_INK = "#14202b"
_CELL_INCHES = 0.5
_LARGEST_INCHES = 16.0


class NotebookFigure(Figure):
    """Shows in a notebook even where pyplot's inline backend was never switched on."""

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure, dpi: int = 100) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # names come from outside, in any script
        figure.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight")
    return buffer.getvalue()


def heatmap_figure(heatmap: Heatmap) -> Figure:
    count = len(heatmap.labels)
    side = min(max(count, 3) * _CELL_INCHES, _LARGEST_INCHES)
    points = min(9.0, side / max(count, 1) * 18)
    figure = NotebookFigure(
        figsize=(side + 4.6, side + 1.3), facecolor="white", layout="constrained"
    )
    axes = figure.subplots()
    # Text from outside stays text: no mathtext, no TeX.
    plain = {"parse_math": False, "usetex": False}
    figure.suptitle(f"{heatmap.title}\n{heatmap.source}", color=_INK, fontsize=10, **plain)
    if not count:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "There is no GPU to show.", ha="center", color=_INK)
        return figure
    axes.imshow([[to_rgb(cell.swatch.fill) for cell in row] for row in heatmap.rows])
    for y, row in enumerate(heatmap.rows):
        for x, (swatch, _) in enumerate(row):
            style = {"color": swatch.ink, "fontsize": points, "in_layout": False, **plain}
            axes.text(x, y, swatch.text, ha="center", va="center", **style)  # type: ignore[arg-type]
    edges = [position - 0.5 for position in range(count + 1)]
    for axis, rotation in ((axes.xaxis, 90 if count > 8 else 0), (axes.yaxis, 0)):
        axis.set_ticks(range(count), heatmap.labels, fontsize=points, rotation=rotation, **plain)
        axis.set_ticks(edges, minor=True)
    axes.grid(False)
    axes.grid(which="minor", color="white", linewidth=1.5)
    axes.tick_params(which="both", length=0, labelcolor=_INK, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    legend = figure.legend(
        handles=[Patch(facecolor=s.fill, label=f"{s.text}: {s.meaning}") for s in heatmap.legend],
        loc="outside right center",
        frameon=False,
        fontsize=9,
        labelcolor=_INK,
    )
    for text in legend.get_texts():
        text.set(**plain)
    return figure
