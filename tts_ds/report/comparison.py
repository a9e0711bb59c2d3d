"""Several runs side by side: a table, the keys that differ, overlaid curves and samples."""

from collections.abc import Mapping, Sequence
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
from tts_ds.report.gallery import Exhibit, Take, recording_of, take_of
from tts_ds.report.status import Status, read_status
from tts_ds.report.status_table import names_of, table
from tts_ds.report.training_charts import binned
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.redact import shown_keys

# As many as there are colours.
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
        keys = dict.fromkeys(key for run in self._runs for key in run.recipe if key != "run.dir")
        differing = [key for key in keys if len({config.as_text(run.recipe.get(key)) for run in self._runs}) > 1]
        shown = [shown_keys(run.recipe) for run in self._runs]
        return {key: [config.as_text(recipe.get(key)) for recipe in shown] for key in differing}

    def charts(self) -> list[Chart]:
        gaps = [
            spread(
                [Point(probe.update, probe.reading.gap.value) for probe in run.probes if probe.reading], _MOST_PROBES
            )
            for run in self._runs
        ]
        note = "How much the validation loss rises when each clip gets another's text."
        charts = [Chart("Text gap", note, self._x, self._series(gaps), is_share=True)]
        evaluations = [files.evaluations_of(run.folder) for run in self._runs]
        for name, kind in KINDS.items():
            points = [
                spread(
                    [Point(each.update, each.figures[name].value) for each in own if name in each.figures], _MOST_PROBES
                )
                for own in evaluations
            ]
            note = f"{'Higher' if kind.higher_is_better else 'Lower'} is better."
            charts.append(Chart(kind.title[0].upper() + kind.title[1:], note, self._x, self._series(points)))
        curves = [binned(run.folder.metrics, int(self._x.high)) for run in self._runs]
        for key, (title, note) in _CURVES.items():
            points = [[each.point()._replace(band=None) for each in own.get(key, {}).values()] for own in curves]
            series = self._series(points, has_dots=key == "held_out_loss")
            charts.append(
                Chart(title, note, self._x, series, allow_log=key in ("loss", "grad_norm"), from_zero="loss" not in key)
            )
        return charts

    def exhibits(self) -> list[Exhibit]:
        """Each run's newest samples. The texts that most runs have spoken come first."""
        spoken: dict[str, list[tuple[sample_folder.Sample, Take]]] = {}
        for run in self._runs:
            found = ((probe, sample_folder.read(run.folder, probe.update)) for probe in reversed(run.probes))
            probe, samples = next((each for each in found if each[1]), (None, []))
            for sample in {sample.text: sample for sample in samples[:_MOST_CLIPS]}.values():
                spoken.setdefault(sample.text, []).append((sample, replace(take_of(sample, probe), run=run.name)))
        shown = sorted(spoken.values(), key=len, reverse=True)[: max(_MOST_CLIPS, len(self._runs))]
        return [
            Exhibit(first.text, first.source, [recording_of(first), *(take for _, take in own)], first.group)
            for own in shown
            for first in [own[0][0]]
        ]

    def _series(self, points: Sequence[Sequence[Point]], has_dots: bool = True) -> list[Series]:
        return [
            Series(name, own, has_dots=has_dots or len(own) == 1, colour=place)
            for place, (name, own) in enumerate(zip(self.names, points, strict=True), 1)
        ]
