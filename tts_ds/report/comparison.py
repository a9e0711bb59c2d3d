"""The contents of the page that compares runs: a table, samples, the keys that differ, and overlaid curves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tts_ds import config
from tts_ds.errors import UserError
from tts_ds.evaluation.metrics import KINDS
from tts_ds.monitor import sample_folder
from tts_ds.monitor.results import Probe
from tts_ds.report import files
from tts_ds.report.chart import Axis, Chart, Point, Series
from tts_ds.report.downsample import spread
from tts_ds.report.gallery import Exhibit, recording_of, speech_of
from tts_ds.report.status import Status, read_status
from tts_ds.report.status_table import names_of, table
from tts_ds.report.training_charts import binned
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.redact import shown_keys

# Each run needs a colour, and page.css has eight.
MOST_RUNS = 8
_MOST_PROBES, _MOST_CLIPS = 150, 6
_CURVES = {
    "loss": ("Loss", "Comparable only between runs of one model and one corpus."),
    "held_out_loss": ("Validation loss", "With the averaged weights."),
    "learning_rate": ("Learning rate", "A branch begins where it left its parent."),
    "grad_norm": ("Gradient norm", "Before clipping."),
    "audio_hours_per_hour": ("Speed", "Hours of audio in an hour, over all ranks."),
}


@dataclass(frozen=True)
class _Run:
    name: str
    folder: RunFolder
    status: Status
    recipe: Mapping[str, Any]
    probes: Sequence[Probe]


class Comparison:
    """Several runs, read once and arranged for comparison.html."""

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        if len(folders) > MOST_RUNS:
            raise UserError(f"A report compares at most {MOST_RUNS} runs, and {len(folders)} are given. Name fewer.")
        self.names = names_of(folders)
        self._runs = [
            _Run(name, run, read_status(run), files.recipe_of(run), files.probes_of(run))
            for name, run in zip(self.names, folders, strict=True)
        ]
        self.statuses = [run.status for run in self._runs]
        self._x = Axis(0, max(1, *(status.update for status in self.statuses)))

    def table(self) -> list[list[str]]:
        return table(self.names, self.statuses)

    def differing_keys(self) -> dict[str, list[str]]:
        """Return each recipe key on which the runs differ, with every run's value. Private values are hidden."""
        keys = dict.fromkeys(key for run in self._runs for key in run.recipe if key != "run.dir")
        differing = [key for key in keys if len({config.as_text(run.recipe.get(key)) for run in self._runs}) > 1]
        shown = [shown_keys(run.recipe) for run in self._runs]
        return {key: [config.as_text(recipe.get(key)) for recipe in shown] for key in differing}

    def charts(self) -> list[Chart]:
        """Return the charts of text use, the evaluations and training, each with a line for every run."""
        return [self._gap_chart(), *self._evaluation_charts(), *self._training_charts()]

    def exhibits(self) -> list[Exhibit]:
        """Return each run's newest samples, grouped by text. The texts that most runs have spoken come first."""
        by_text: dict[str, Exhibit] = {}
        for run in self._runs:
            probe, samples = _newest_samples(run)
            for sample in {sample.text: sample for sample in samples[:_MOST_CLIPS]}.values():
                if sample.text not in by_text:
                    by_text[sample.text] = Exhibit(sample.text, sample.source, [recording_of(sample)], sample.group)
                by_text[sample.text].players.append(replace(speech_of(sample, probe), run=run.name))
        exhibits = sorted(by_text.values(), key=lambda exhibit: len(exhibit.players), reverse=True)
        return exhibits[: max(_MOST_CLIPS, len(self._runs))]

    def _gap_chart(self) -> Chart:
        points_by_run = []
        for run in self._runs:
            points = [Point(probe.update, probe.reading.gap.value) for probe in run.probes if probe.reading]
            points_by_run.append(spread(points, _MOST_PROBES))
        note = "How much the validation loss rises when each clip gets another's text."
        return Chart("Text gap", note, self._x, self._series(points_by_run), is_share=True)

    def _evaluation_charts(self) -> Iterator[Chart]:
        evaluations_by_run = [files.evaluations_of(run.folder) for run in self._runs]
        for name, kind in KINDS.items():
            points_by_run = []
            for evaluations in evaluations_by_run:
                measured = [evaluation for evaluation in evaluations if name in evaluation.figures]
                points = [Point(evaluation.update, evaluation.figures[name].value) for evaluation in measured]
                points_by_run.append(spread(points, _MOST_PROBES))
            note = f"{'Higher' if kind.higher_is_better else 'Lower'} is better."
            yield Chart(kind.title[0].upper() + kind.title[1:], note, self._x, self._series(points_by_run))

    def _training_charts(self) -> Iterator[Chart]:
        bins_by_run = [binned(run.folder.metrics, int(self._x.high)) for run in self._runs]
        for key, (title, note) in _CURVES.items():
            points_by_run = []
            for bins in bins_by_run:
                points_by_run.append([bin_.point()._replace(band=None) for bin_ in bins.get(key, {}).values()])
            series = self._series(points_by_run, has_dots=key == "held_out_loss")
            yield Chart(
                title, note, self._x, series, allow_log=key in ("loss", "grad_norm"), from_zero="loss" not in key
            )

    def _series(self, points_by_run: Sequence[Sequence[Point]], has_dots: bool = True) -> list[Series]:
        """Return a line for each run, in the colour that the run has on the whole page."""
        return [
            Series(name, points, has_dots=has_dots or len(points) == 1, colour=colour)
            for colour, (name, points) in enumerate(zip(self.names, points_by_run, strict=True), 1)
        ]


def _newest_samples(run: _Run) -> tuple[Probe | None, list[sample_folder.SpokenSample]]:
    """Return the monitor's latest measurement of a run that came with speech samples, and those samples."""
    for probe in reversed(run.probes):
        if samples := sample_folder.read(run.folder, probe.update):
            return probe, samples
    return None, []
