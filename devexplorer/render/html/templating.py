"""The one HTML renderer, for the live widget and the saved notebook alike. Needs no pandas."""

from functools import cache, lru_cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from devexplorer.analysis import support
from devexplorer.analysis.doctor import examine
from devexplorer.analysis.fleet import outliers
from devexplorer.analysis.lookup import why_no_devices
from devexplorer.analysis.profile import trace
from devexplorer.model import units
from devexplorer.model.records import Machine
from devexplorer.render import formatting
from devexplorer.render.text import findings
from devexplorer.render.views import allocators, fleet, measurement, overview
from devexplorer.render.views import recording as recording_words
from devexplorer.render.views.cells import footer
from devexplorer.render.views.heatmap import Heatmap, cell_texts, peer_heatmap

_TEMPLATES = Path(__file__).with_name("templates")

# A tick calls these hundreds of times, mostly as before.
_PURE_MACROS = {
    "parts.html": ("value", "badge", "key", "bar", "reading_badge"),
    "overview_cells.html": ("naming", "memory", "number"),
}


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(size=units.size, quantity=units.quantity, moment=formatting.moment)
    environment.globals.update(
        allocators=allocators,
        examine=examine,
        findings=findings,
        cell_texts=cell_texts,
        fleet=fleet,
        oddities=outliers,
        footer=footer,
        measurement=measurement,
        recording=recording_words,
        trace=trace,
        support=support,
        units=units,
        words=formatting,
        overview=overview,
        peer_heatmap=peer_heatmap,
        why_no_devices=why_no_devices,
    )
    for template, names in _PURE_MACROS.items():
        macros = environment.get_template(template).module
        for name in names:
            setattr(macros, name, lru_cache(maxsize=2048, typed=True)(getattr(macros, name)))
    return environment


def pane(name: str, machine: Machine, **context: object) -> str:
    """`templates/<name>.html`, filled from a machine."""
    template = _environment().get_template(f"{name}.html")
    return template.render(
        machine=machine, labels=machine.labels(), reasons=machine.reasons(), **context
    )


@cache
def stylesheet(name: str = "style") -> str:
    return f"<style>{(_TEMPLATES / f'{name}.css').read_text(encoding='utf-8')}</style>"


def static_html(machine: Machine, notice: str | None = None, css_class: str = "") -> str:
    """A picture of the machine that needs no kernel."""
    return stylesheet() + pane("still", machine, notice=notice, css_class=css_class)


def standalone(name: str, machine: Machine, **context: object) -> str:
    """One pane as a cell's whole output."""
    body = pane(name, machine, **context)
    return f'{stylesheet()}<div class="dx tex2jax_ignore mathjax_ignore">{body}</div>'


def heatmap_table(heatmap: Heatmap) -> str:
    return pane("heatmap", Machine(), drawn=heatmap)


# matplotlib is slow to import, so each of these does that for itself.


def heatmap_picture(heatmap: Heatmap) -> str:
    from devexplorer.render.plots.figures import heatmap_figure, picture

    image = picture(heatmap_figure(heatmap))
    return pane("picture", Machine(), image=image, description=heatmap.title)


def recording(machine: Machine) -> str:
    pictures = {}
    if machine.devices:
        from devexplorer.render.plots.figures import INLINE, picture
        from devexplorer.render.plots.timelines import lanes_figure, timeline_figure

        pictures["timeline"] = picture(timeline_figure(machine, INLINE))
        if machine.lanes:
            pictures["lanes"] = picture(lanes_figure(machine, INLINE))
    return standalone("recording", machine, **pictures)


def cells(machine: Machine) -> str:
    from devexplorer.render.plots.figures import INLINE, picture
    from devexplorer.render.plots.timelines import staircase_figure

    return standalone("cells", machine, staircase=picture(staircase_figure(machine, INLINE)))
