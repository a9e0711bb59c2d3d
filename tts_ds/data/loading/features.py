"""Which stored features a run reads: for each source, the folder that has them, or its own tars."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tts_ds.clip import FEATURES
from tts_ds.config.schema import DataConfig
from tts_ds.data.format.features import is_folder_name, stored_features
from tts_ds.data.format.index import Index
from tts_ds.data.inspection import shard_faults
from tts_ds.data.loading.fetch import damage_of
from tts_ds.data.sampling.sources import Source
from tts_ds.errors import UserError
from tts_ds.features import Features, target_features
from tts_ds.utils.files import user_path

_CLIPS_SHOWN = 5


@dataclass(frozen=True)
class _Found:
    index: Index
    features: Features


@dataclass(frozen=True)
class FeatureChoice:
    # By name, with as many channels as every source has. Arrays of no stated kind are not among them.
    kinds: dict[str, Features] = field(default_factory=dict)
    # By source: the indexes whose spans make a clip, and how each of its features is stored.
    indexes: dict[str, list[Index]] = field(default_factory=dict)
    stored: dict[str, dict[str, Features]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, sources: Sequence[Source], data: DataConfig, inputs: Set[str], trained_on: Mapping[str, Features]
    ) -> Self:
        """`trained_on` is what the model's weights know already, which the sources must have too."""
        names = sorted(name.removeprefix(FEATURES) for name in inputs if name.startswith(FEATURES))
        found = {name: _chosen(sources, name, data, trained_on.get(name)) for name in names}
        kinds = {name: _common(own, trained_on.get(name)) for name, own in found.items() if own}
        if data.codec and len(kinds) == len(names) and not any(kind.codebook_size for kind in kinds.values()):
            raise UserError("data.codec is set, but the model reads no codes. Unset it.")
        choice = cls(kinds)
        for source in sources:
            own = {name: found[name][source.name] for name in kinds}
            beside = [each.index for each in own.values() if each.index is not source.index]
            reads_tars = target_features(inputs, kinds) is None or len(beside) < len(names)
            choice.indexes[source.name] = beside + [source.index] * reads_tars
            choice.stored[source.name] = {name: each.features for name, each in own.items()}
        return choice

    def check_tars(self, sources: Sequence[Source]) -> None:
        for _, index in self._beside(sources):
            if fault := next(shard_faults(index), None):
                raise UserError(f"{fault}. Copy it again, or delete {index.location} and run `tts-ds encode` anew.")

    def lacking(self, sources: Sequence[Source]) -> Iterator[str]:
        """A warning for each source that has clips without features."""
        for source, index in self._beside(sources):
            if len(rows := np.flatnonzero(index["size"] == 0)):
                clips = (damage_of(source.index, row, "") for row in rows[:_CLIPS_SHOWN])
                listed = ", ".join(f"byte {clip.offset} of {clip.shard}" for clip in clips)
                yield f"{len(rows):,} clips were damaged when encoded, and are left out. They are at {listed}."

    def _beside(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Index]]:
        for source in sources:
            yield from (
                (source, each) for each in self.indexes.get(source.name, ()) if each.location != source.index.location
            )


def _chosen(sources: Sequence[Source], name: str, data: DataConfig, wanted: Features | None) -> dict[str, _Found]:
    """Empty where no source says what they are. Its tars may still have arrays of that name."""
    offers = {source.name: _offers(source.index, name, data, wanted) for source in sources}
    if not (wanted or any(offers.values())):
        return {}
    every_offer = [offer for source_offers in offers.values() for offer in source_offers]
    are_codes = any(offer.features.codebook_size for offer in every_offer)
    chosen, named = {}, _named_kinds(every_offer, data.codec if are_codes else None)
    for source in sources:
        fitting = [_as_named(each, named) for each in offers[source.name] if _fits(each.features, named, wanted)]
        if not fitting:
            raise _lacking(source.index, offers[source.name], wanted, data.codec)
        if len({each.features.digest for each in fitting}) > 1:
            listed = "\n  ".join(f"data.codec={_handle(each, fitting)}: {each.features}" for each in fitting)
            raise UserError(f"{source.index.location} has {name} of several kinds. Add one of these:\n  {listed}")
        chosen[source.name] = max(fitting, key=lambda each: each.features.channels)
    if len({each.features.digest for each in chosen.values()}) > 1:
        listed = "; ".join(f"{source} has {each.features}" for source, each in chosen.items())
        raise UserError(f"The sources differ in their {name}: {listed}. Encode them all with one codec.")
    return chosen


def _offers(shards: Index, name: str, data: DataConfig, wanted: Features | None) -> list[_Found]:
    finished, unfinished = stored_features(shards, name, data)
    offers = [_Found(index, index.summary.features[name]) for index in finished]
    if own := shards.summary.features.get(name):
        offers.append(_Found(shards, own if own.extractor else _named(own, shards, data.codec, wanted)))
    if unfinished and not offers:
        raise UserError(f"The encoding of {shards.location} is unfinished. Run `tts-ds encode` again to continue it.")
    return offers


def _named(own: Features, shards: Index, codec: str | None, wanted: Features | None) -> Features:
    """Codes from elsewhere, of which `prepare` was not told the codec."""
    from tts_ds.audio.codecs import load_extractor

    if not codec:
        raise UserError(f"{shards.location} does not say which codec made its codes. Add data.codec=NAME.")
    kind = wanted if wanted and _is_called(wanted, codec) else load_extractor(codec, "data.codec").features()
    return replace(kind, channels=own.channels, channels_first=own.channels_first)


def _named_kinds(offers: Sequence[_Found], codec: str | None) -> dict[str, Features] | None:
    """By digest, what `data.codec` stands for. None if it is unset."""
    from tts_ds.audio.codecs import load_extractor

    if not codec:
        return None
    kinds = [
        each.features
        for each in offers
        if _is_called(each.features, codec) or each.index.summary.fingerprint in codec.split(",")
    ]
    # It may be the same codec in another place.
    if offers and not kinds and not is_folder_name(codec.partition(",")[0]):
        kinds = [load_extractor(codec, "data.codec").features()]
    return {kind.digest: kind for kind in kinds}


def _fits(kind: Features, named: Mapping[str, Features] | None, wanted: Features | None) -> bool:
    is_wanted = not wanted or (kind.digest == wanted.digest and kind.channels >= wanted.channels)
    return is_wanted and (named is None or kind.digest in named)


def _as_named(found: _Found, named: Mapping[str, Features] | None) -> _Found:
    kind = (named or {}).get(found.features.digest, found.features)
    return _Found(found.index, replace(found.features, extractor=kind.extractor, revision=kind.revision))


def _handle(found: _Found, among: Sequence[_Found]) -> str:
    """The codec's name, unless it has several revisions."""
    namesakes = {each.features.digest for each in among if each.features.extractor == found.features.extractor}
    return found.features.extractor if len(namesakes) == 1 else found.index.summary.fingerprint


def _is_called(features: Features, codec: str) -> bool:
    return features.extractor in (codec, str(user_path(codec).resolve()))


def _common(found: Mapping[str, _Found], wanted: Features | None) -> Features:
    fewest = min((each.features for each in found.values()), key=lambda kind: kind.channels)
    return replace(fewest, channels=(wanted or fewest).channels, channels_first=False)


def _lacking(shards: Index, offers: Sequence[_Found], wanted: Features | None, codec: str | None) -> UserError:
    has = f" It has: {'; '.join(str(each.features) for each in offers)}." if offers else ""
    flags = f"--codec {wanted.extractor if wanted else 'NAME' if is_folder_name(codec or '') else codec or 'NAME'}"
    flags += f" --codebooks {wanted.channels}" if wanted and wanted.codebook_size else ""
    lacked = f"what the model was trained on ({wanted})" if wanted else f"codes of {codec}" if codec else "its features"
    return UserError(f"{shards.location} lacks {lacked}.{has} Run `tts-ds encode {shards.location} {flags}`.")
