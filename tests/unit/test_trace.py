"""What a trace's lanes add up to."""

import devexplorer as dx


def test_busy_time_and_overlap():
    from devexplorer.analysis.profile.trace import concurrency
    from devexplorer.model.work import Activity, Lane

    def lane(*stretches):
        return Lane("a", 1, "", tuple(Activity("kernel", "k", a, b - a) for a, b in stretches))

    lanes = [lane((1, 4), (2, 3), (8, 9)), lane((3, 6)), lane((3.5, 5), (9, 11))]
    assert concurrency(lanes) == (10, 8, 2)


def test_the_bundled_trace_draws_its_lanes():
    recording = dx.recording("streams")
    (axes,) = recording.plot_trace().axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(recording.lanes.stream)
    assert recording.trace.pageable.any()
