import pytest

from tests.support.runs import FAILING, LEARNING, READING, make_run
from tts_ds.monitor.results import Probe, Verdict
from tts_ds.report.chart import Axis, Chart, Point, Series, update_axis
from tts_ds.report.probe_charts import ProbeCharts
from tts_ds.report.training_charts import training_charts
from tts_ds.runs import jsonl


@pytest.mark.parametrize("values", [[0], [5, 5], [-0.02, 0.3], [1e-9, 3e-4], [0.1, 1e12], [-3, -1]])
def test_points_lie_in_the_plot_and_ticks_read_as_their_values(values):
    chart = Chart("", "", Axis(0, 10), [Series("", [Point(10, value) for value in values])], allow_log=True)
    assert all(chart.y.low <= value <= chart.y.high for value in values)
    assert 2 <= len(chart.y_ticks()) <= 10
    for height, label in chart.y_ticks():
        assert chart.position(10, float(label.replace("k", "e3").replace("M", "e6"))) == (100, height)


def test_a_long_runs_probes_get_a_logarithmic_axis():
    assert update_axis(50, 1000).percent(500) == 50
    assert update_axis(100, 10**6).percent(10**4) == 50


def test_the_gap_has_its_band_its_threshold_and_its_verdicts():
    verdicts = {50: Verdict(), 100: FAILING, 200: FAILING, 400: LEARNING}
    charts = ProbeCharts([Probe(update, verdict, READING) for update, verdict in verdicts.items()], 500)
    live, _, threshold = charts.text_gap().series
    assert live.points[0].band == pytest.approx((0.18, 0.22))
    assert [point[:2] for point in threshold.points] == [(0, 0.05), (500, 0.05)]
    spans = [(span.state, span.left, span.width) for span in charts.verdict_spans()]
    assert spans == [("too_early", 10, 10), ("not_learning", 20, 60), ("learning", 80, 20)]


def test_thinning_keeps_a_single_spike(tmp_path):
    run = make_run(tmp_path, done=2398)
    jsonl.append_line(run.metrics, {"update": 2399, "grad_norm": float("nan"), "held_out_loss": 2})
    jsonl.append_line(run.metrics, {"update": 2400, "grad_norm": 86, "loss_scale": 1024})
    loss, terms, gradient, *_ = (chart for chart in training_charts(run.metrics, 2400) if chart.series)
    assert [line.name for line in loss.series + terms.series] == ["loss", "validation loss", "flow"]
    points = gradient.series[0].points
    assert (len(points), points[-1].value, points[-1].band) == (240, 10, (0.5, 86))


def test_every_loss_term_is_drawn_however_many_there_are(tmp_path):
    jsonl.append_line(tmp_path / "metrics.jsonl", {"update": 1, **{f"loss/{term}": 1.0 for term in range(14)}})
    charts = [chart for chart in training_charts(tmp_path / "metrics.jsonl", 1) if chart.title == "Loss terms"]
    assert [len(chart.series) for chart in charts] == [8, 6]


@pytest.mark.parametrize(("peak", "padding", "drawn"), [(None, 0.0, set()), (0.3, 0.1, {"MFU", "Padding"})])
def test_a_chart_with_nothing_to_show_is_left_out(tmp_path, peak, padding, drawn):
    run = make_run(tmp_path, done=0)
    jsonl.append_line(run.metrics, {"update": 1, "peak_share": peak, "padding_share": padding})
    assert {chart.title for chart in training_charts(run.metrics, 1) if chart.series} == drawn
