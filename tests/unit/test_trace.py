"""What a trace's lanes add up to."""

import devexplorer as dx
from tests.support.samples import with_profile


def test_busy_time_and_overlap():
    from devexplorer.analysis.profile.trace import concurrency
    from devexplorer.model.work import Activity, Lane

    def lane(*intervals):
        return Lane("a", 1, "", tuple(Activity("kernel", "k", a, b - a) for a, b in intervals))

    lanes = [lane((1, 4), (2, 3), (8, 9)), lane((3, 6)), lane((3.5, 5), (9, 11))]
    assert concurrency(lanes) == (10, 8, 2)


def test_the_bundled_trace_draws_its_lanes():
    recording = dx.recording("streams")
    (axes,) = recording.plot_trace().axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(recording.lanes.stream)
    assert recording.trace.pageable.any()


def test_a_pixel_has_the_color_of_what_took_most_of_its_time_at_every_zoom():
    import numpy
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.colors import to_hex

    from devexplorer.api.snapshot import machine_of
    from devexplorer.model.work import Activity, Lane
    from devexplorer.render.plots.lanes import COLORS

    def step(at):
        return Activity("memset", "memset", at, 2e-6), Activity("kernel", "k", at + 2e-6, 198e-6)

    work = (activity for n in range(5000) for activity in step(n * 2e-4))
    lane = Lane("GPU0", 7, "a", (*work, Activity("kernel", "k", 2, 1e-6)))
    machine = with_profile(machine_of(dx.recording("streams").snapshot), lanes=(lane,))
    figure = dx.recording(dx.Snapshot(machine)).plot_trace()
    canvas, (axes,) = FigureCanvasAgg(figure), figure.axes

    def colors(start, end):
        canvas.draw()
        (left, y), (right, _) = axes.transData.transform([(start, 0), (end, 0)]).astype(int)
        row = numpy.asarray(canvas.buffer_rgba())[-y, left:right]
        return {to_hex(pixel / 255) for pixel in row}

    assert colors(0.01, 0.99) == {COLORS["kernel"]}
    assert colors(1.05, 1.2) == {"#ffffff"}
    axes.set_xlim(0.1, 0.1 + 4e-6)
    assert colors(0.1 + 1e-7, 0.1 + 19e-7) == {COLORS["memset"]}
    assert colors(0.1 + 21e-7, 0.1 + 39e-7) == {COLORS["kernel"]}
