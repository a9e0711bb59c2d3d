"""The folders of shards that a run draws from, and how much of each."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tts_ds.config.schema import DataConfig, SourceConfig
from tts_ds.data.format import scores
from tts_ds.data.format.index import Index, Summary
from tts_ds.data.sampling.exclusion import read_exclusions, unmatched_exclusions
from tts_ds.data.sampling.filters import KeptOut, Selection
from tts_ds.errors import UserError, suggest
from tts_ds.text.languages import tag_or_label, takes_in

# The name of the one source that `data.path` gives.
ONLY_SOURCE = "data"
_PATHS_SHOWN = 20
_QUALITIES_SAMPLED, _QUALITY_STEPS = 100_000, 10


@dataclass(frozen=True)
class Source:
    """A folder of shards that a run trains on, with its selected clips and its share of the training audio."""

    name: str
    index: Index
    selection: Selection
    share: float  # of the audio that is trained on
    first_speaker: int  # a run numbers the speakers of its sources one after another
    # With data.language_temperature: the share of all the audio that each of its languages has.
    language_shares: dict[str, float] | None = None

    def shares_by_language(self) -> dict[str, float]:
        """Return the share of all the run's audio that each language of this source has."""
        totals = self.selection.totals
        by_hours = {
            tag: self.share * length / totals.milliseconds for tag, length in totals.milliseconds_by_language.items()
        }
        return self.language_shares or by_hours

    @property
    def fingerprint(self) -> str:
        return self.index.summary.fingerprint

    def language(self, row: int) -> str:
        return self.index.summary.languages[int(self.index["language"][row])]

    def speaker(self, row: int) -> int:
        """Return the number, among all the run's speakers, of the speaker of the clip at this row."""
        return self.first_speaker + int(self.index["speaker"][row])

    def quality(self, row: int) -> float:
        """Return the value of data.quality_score for the clip at this row, or NaN if it has none."""
        return math.nan if self.qualities is None else float(self.qualities[row])

    @property
    def qualities(self) -> NDArray[np.float32] | None:
        """The value of data.quality_score for each row, or None if the shards have no such score."""
        return self.selection.thresholds.qualities()

    def describe(self) -> dict[str, Any]:
        """Return what a checkpoint records of the source, so that a resume can tell whether the data has changed."""
        summary, excluded = self.index.summary, self.selection.excluded
        exclusions = hashlib.sha256(excluded.tobytes()).hexdigest() if len(excluded) else None
        return {
            "fingerprint": summary.fingerprint,
            "clips": summary.clips,
            "seconds": summary.seconds,
            "exclusions": exclusions,
            "scores": self.selection.thresholds.editions,
        }


def source_configs(data: DataConfig) -> dict[str, SourceConfig]:
    """Return the recipe's sources by name, in an order that does not depend on how the recipe lists them."""
    if data.path and data.sources:
        raise UserError("data.path and data.sources are both set. Keep one, and give each source its own path.")
    if not (data.path or data.sources):
        raise UserError("data.path is not set. Add data.path=SHARDS, the folder that `tts-ds prepare` wrote.")
    for name, source in data.sources.items():
        if not source.path:
            raise UserError(f"data.sources.{name}.path is not set. Give it the folder that `tts-ds prepare` wrote.")
    return dict(sorted(data.sources.items())) or {ONLY_SOURCE: SourceConfig(data.path)}


def open_sources(
    data: DataConfig,
    kept_out: KeptOut | None = None,
    as_spelled: bool = False,
    as_before: Mapping[str, Any] | None = None,
) -> list[Source]:
    """Open the recipe's sources, apply its filters, and give each source its share of the audio.

    `kept_out` is what the run held out of data that it had earlier. `as_spelled` matches excluded paths only as
    written, as runs of format 1 did. `as_before` has each source's `describe()` from a checkpoint, so that scores added
    since then do not count.
    """
    configs = source_configs(data)
    indexes = {name: Index(config.path, data) for name, config in configs.items()}
    if kept_out is None and len(indexes) > 1:
        # One source may hold a copy of what another holds out.
        kept_out = KeptOut.of(list(indexes.values()))
    selections = {}
    for name, index in indexes.items():
        before = (as_before or {}).get(name, {})
        editions = before.get("scores", {}) if before.get("fingerprint") == index.summary.fingerprint else None
        excluded = read_exclusions(data.exclude, name, as_spelled)
        selections[name] = _not_empty(Selection(index, data, excluded, kept_out, as_spelled, editions))
    weights = _weights(configs, selections, data.temperature)
    sources, first_speaker = [], 0
    for name, selection in selections.items():
        sources.append(Source(name, selection.index, selection, weights[name] / sum(weights.values()), first_speaker))
        first_speaker += max(1, selection.index.summary.speakers)
    return sources if data.language_temperature is None else _by_language(sources, data.language_temperature)


def language_shares(sources: Sequence[Source]) -> dict[str, float]:
    """Return each language's share of the training audio, by tag. Clips without a language have the empty tag."""
    shares: defaultdict[str, float] = defaultdict(float)
    for source in sources:
        for tag, share in source.shares_by_language().items():
            shares[tag] += share
    return dict(sorted(shares.items()))


def stated_languages(sources: Sequence[Source]) -> list[str]:
    return list(filter(None, language_shares(sources)))


def check_filters(sources: Sequence[Source], data: DataConfig) -> None:
    """Raise UserError for a filter that cannot do what it says, such as a limit on a score that no clip has."""
    if data.min_quality is not None and not any(source.selection.thresholds.has_quality() for source in sources):
        raise UserError(
            "data.min_quality is set, but no clip has a score, so it would leave nothing out. "
            "Run `tts-ds score SHARDS`, or unset the key."
        )
    for side, limits in (("min", data.min), ("max", data.max)):
        for name in (name for name, value in limits.items() if value is not None):
            if not any(name in source.selection.thresholds.editions for source in sources):
                known = {score for source in sources for score in scores.available(source.index)}
                command = "Run `tts-ds score SHARDS --asr MODEL`." if name == "wer" else "Run `tts-ds score SHARDS`."
                fix = command if name in scores.MEASURES else suggest(name, {*known, *scores.MEASURES})
                raise UserError(f"data.{side}.{name} is set, but no clip has that score. {fix}")
    if problem := idle_exclusions(sources, data):
        raise UserError(problem)
    stated = sorted({tag_or_label(language) for source in sources for language in source.index.summary.languages})
    for wanted in data.languages:
        if not any(takes_in(tag_or_label(wanted), language) for language in stated):
            raise UserError(f"data.languages has {wanted}, and no clip is in it. They are in: {', '.join(stated)}.")


def idle_exclusions(sources: Sequence[Source], data: DataConfig) -> str | None:
    """Return a message that lists the lines of `data.exclude` that name no clip, or None if there are none."""
    matched = {source.name: source.selection.matched_exclusions() for source in sources}
    if not (idle := unmatched_exclusions(data.exclude, matched)):
        return None
    shown = ", ".join(repr(path[:200]) for path in idle[:_PATHS_SHOWN])
    if len(idle) > _PATHS_SHOWN:
        shown += ", ..."
    fix = "List audio paths as the corpus has them, or remove those lines."
    return f"{len(idle):,} lines of {data.exclude} name no clip: {shown}. {fix}"


def default_sample_rate(sources: Sequence[Source]) -> int:
    """Return the sample rate that all sources share. Raise UserError if they differ."""
    if len(rates := {source.index.summary.sample_rate for source in sources}) > 1:
        listed = ", ".join(f"{source.name} at {source.index.summary.sample_rate} Hz" for source in sources)
        raise UserError(
            f"The sources differ in their rates ({listed}). Choose one: audio.sample_rate={max(rates)} keeps all the "
            f"bandwidth, and audio.sample_rate={min(rates)} upsamples nothing."
        )
    return rates.pop()


def upsampled_share(sources: Sequence[Source], sample_rate: int) -> float:
    """Return the share of the training audio that was recorded or stored at a rate below `sample_rate`."""

    def share_of(summary: Summary) -> float:
        return (
            sum(length for rate, length in summary.seconds_by_rate.items() if int(rate) < sample_rate) / summary.seconds
        )

    return sum(source.share * share_of(source.index.summary) for source in sources)


def quality_scale(sources: Sequence[Source], name: str) -> tuple[float, ...]:
    """Return the deciles of data.quality_score, from the lowest value to the highest. Raise UserError if it is flat."""
    stride = sum(len(source.index) for source in sources) // _QUALITIES_SAMPLED + 1
    columns = [qualities[::stride] for source in sources if (qualities := source.qualities) is not None]
    values = np.concatenate([np.zeros(0), *columns])
    values = values[np.isfinite(values)]
    if not len(values):
        known = {score for source in sources for score in scores.available(source.index)}
        fix = "Run `tts-ds score SHARDS`." if name in scores.MEASURES else suggest(name, {*known, *scores.MEASURES})
        raise UserError(f"data.quality_score is {name}, but no clip has that score. {fix}")
    if values.min() == values.max():
        raise UserError(f"data.quality_score is {name}, which is the same for every clip. Unset it.")
    return tuple(np.quantile(values, np.linspace(0, 1, _QUALITY_STEPS + 1)).tolist())


def speakers_of(sources: Sequence[Source]) -> int:
    return sum(max(1, source.index.summary.speakers) for source in sources)


def speaker_names(sources: Sequence[Source]) -> tuple[str, ...]:
    """Return the names of the run's speakers, in the order of their numbers.

    With several sources a name is SOURCE/NAME, or only SOURCE where the corpus names nobody.
    """
    return tuple(
        name if len(sources) == 1 else "/".join(filter(None, (source.name, name)))
        for source in sources
        for name in source.index.speaker_names() or [""]
    )


def symbols_of(sources: Sequence[Source]) -> Counter[str]:
    return sum((Counter(source.index.summary.symbols) for source in sources), Counter())


def _not_empty(selection: Selection) -> Selection:
    if not selection.totals.clips:
        reasons = ", ".join(f"{count} {reason}" for reason, count in selection.totals.left_out.items())
        fix = "Widen those limits." if selection.index.summary.symbols else "Only a vocoder trains without transcripts."
        raise UserError(f"No clip of {selection.index.location} is left to train on: {reasons}. {fix}")
    return selection


def _by_language(sources: Sequence[Source], temperature: float) -> list[Source]:
    """Return the sources with new shares, which even out the languages as `data.language_temperature` asks."""
    if "" in (before := language_shares(sources)):
        location = next(source.index.location for source in sources if "" in source.shares_by_language())
        raise UserError(
            f"data.language_temperature is set, but clips of {location} state no language. "
            "Prepare them with --language, or leave them out with data.languages."
        )
    weights = {tag: (share / max(before.values())) ** (1 / temperature) for tag, share in before.items()}
    factors = {tag: weight / sum(weights.values()) / before[tag] for tag, weight in weights.items()}
    shares = [{tag: share * factors[tag] for tag, share in source.shares_by_language().items()} for source in sources]
    return [
        replace(source, share=sum(of_source.values()), language_shares=of_source)
        for source, of_source in zip(sources, shares, strict=True)
    ]


def _weights(
    configs: dict[str, SourceConfig], selections: dict[str, Selection], temperature: float
) -> dict[str, float]:
    """Return each source's weight: the one that the recipe gives, or its hours to the power of 1 / `temperature`."""
    given = {name: config.weight for name, config in configs.items() if config.weight is not None}
    if not given:
        most = max(selection.totals.milliseconds for selection in selections.values())
        return {name: (chosen.totals.milliseconds / most) ** (1 / temperature) for name, chosen in selections.items()}
    if unweighted := sorted(configs.keys() - given.keys()):
        raise UserError(f"data.sources.{unweighted[0]}.weight is not set. Give every source a weight, or none.")
    if temperature != 1:
        raise UserError("data.temperature and the sources' weights are both set. Mix by one or the other.")
    return given
