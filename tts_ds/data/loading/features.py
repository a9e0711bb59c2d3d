"""Chooses the stored features that a run reads: for each source, from a folder of features or from its own tars."""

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
    """Features of one kind that a source has, and the index of the tars that hold them."""

    index: Index
    features: Features


@dataclass(frozen=True)
class FeatureChoice:
    """The stored features that a run reads, and where each of its sources keeps them."""

    # The description of each feature, by name, with as many channels as every source has. Arrays that come with no
    # description are left out.
    kinds: dict[str, Features] = field(default_factory=dict)
    # The indexes whose spans are joined to make a clip, by source.
    indexes: dict[str, list[Index]] = field(default_factory=dict)
    # The form in which each feature is stored, by source and then by name.
    stored: dict[str, dict[str, Features]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, sources: Sequence[Source], data: DataConfig, inputs: Set[str], trained_on: Mapping[str, Features]
    ) -> Self:
        """Find the features among a model's `inputs` in every source, or raise UserError.

        `trained_on` describes the features that the model's weights know already. The sources must have the same.
        """
        names = sorted(name.removeprefix(FEATURES) for name in inputs if name.startswith(FEATURES))
        found = {name: _chosen(sources, name, data, trained_on.get(name)) for name in names}
        kinds = {name: _common(by_source, trained_on.get(name)) for name, by_source in found.items() if by_source}
        if data.codec and len(kinds) == len(names) and not any(kind.codebook_size for kind in kinds.values()):
            raise UserError("data.codec is set, but the model reads no codes. Unset it.")
        choice = cls(kinds)
        for source in sources:
            offers = {name: found[name][source.name] for name in kinds}
            indexes = [offer.index for offer in offers.values() if offer.index is not source.index]
            # A model that reads no audio, and finds all its features elsewhere, never opens the source's tars.
            if target_features(inputs, kinds) is None or len(indexes) < len(names):
                indexes.append(source.index)
            choice.indexes[source.name] = indexes
            choice.stored[source.name] = {name: offer.features for name, offer in offers.items()}
        return choice

    def check_tars(self, sources: Sequence[Source]) -> None:
        """Raise UserError if a tar of features is missing or damaged."""
        for _, index in self._beside(sources):
            if fault := next(shard_faults(index), None):
                raise UserError(f"{fault}. Copy it again, or delete {index.location} and run `tts-ds encode` anew.")

    def lacking(self, sources: Sequence[Source]) -> Iterator[str]:
        """Yield a warning for each source that has clips without features."""
        for source, index in self._beside(sources):
            if len(rows := np.flatnonzero(index["size"] == 0)):
                clips = (damage_of(source.index, row, "") for row in rows[:_CLIPS_SHOWN])
                listed = ", ".join(f"byte {clip.offset} of {clip.shard}" for clip in clips)
                yield f"{len(rows):,} clips were damaged when encoded, and are left out. They are at {listed}."

    def _beside(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Index]]:
        """Yield each data source with each index of its features that `encode` stored apart from its audio."""
        for source in sources:
            for index in self.indexes.get(source.name, ()):
                if index.location != source.index.location:
                    yield source, index


def _chosen(sources: Sequence[Source], name: str, data: DataConfig, wanted: Features | None) -> dict[str, _Found]:
    """Return the features called `name` that each source will be read with. They must all be of one extractor.

    The result is empty if no source describes such features, though its tars may still hold arrays of that name.
    """
    offers = {source.name: _offers(source.index, name, data, wanted) for source in sources}
    if not (wanted or any(offers.values())):
        return {}
    every_offer = [offer for source_offers in offers.values() for offer in source_offers]
    are_codes = any(offer.features.codebook_size for offer in every_offer)
    chosen, named = {}, _named_kinds(every_offer, data.codec if are_codes else None)
    for source in sources:
        fitting = [_as_named(found, named) for found in offers[source.name] if _fits(found.features, named, wanted)]
        if not fitting:
            raise _lacking(source.index, offers[source.name], wanted, data.codec)
        if len({found.features.digest for found in fitting}) > 1:
            listed = "\n  ".join(f"data.codec={_handle(found, fitting)}: {found.features}" for found in fitting)
            raise UserError(f"{source.index.location} has {name} of several kinds. Add one of these:\n  {listed}")
        chosen[source.name] = max(fitting, key=lambda found: found.features.channels)
    if len({found.features.digest for found in chosen.values()}) > 1:
        listed = "; ".join(f"{source} has {found.features}" for source, found in chosen.items())
        raise UserError(f"The sources differ in their {name}: {listed}. Encode them all with one codec.")
    return chosen


def _offers(shards: Index, name: str, data: DataConfig, wanted: Features | None) -> list[_Found]:
    """Return each stored set of the features `name`, such as two codecs' codes, beside the tars or inside them."""
    finished, unfinished = stored_features(shards, name, data)
    offers = [_Found(index, index.summary.features[name]) for index in finished]
    if in_tars := shards.summary.features.get(name):
        offers.append(_Found(shards, in_tars if in_tars.extractor else _named(in_tars, shards, data.codec, wanted)))
    if unfinished and not offers:
        raise UserError(f"The encoding of {shards.location} is unfinished. Run `tts-ds encode` again to continue it.")
    return offers


def _named(stored: Features, shards: Index, codec: str | None, wanted: Features | None) -> Features:
    """Return a description for imported codes whose codec is not recorded, from the codec that `data.codec` names."""
    from tts_ds.audio.codecs import load_extractor

    if not codec:
        raise UserError(f"{shards.location} does not say which codec made its codes. Add data.codec=NAME.")
    kind = wanted if wanted and _is_called(wanted, codec) else load_extractor(codec, "data.codec").features()
    return replace(kind, channels=stored.channels, channels_first=stored.channels_first)


def _named_kinds(offers: Sequence[_Found], codec: str | None) -> dict[str, Features] | None:
    """Return the kinds of features that `data.codec` stands for, by digest, or None if that key is unset."""
    from tts_ds.audio.codecs import load_extractor

    if not codec:
        return None
    kinds = [
        offer.features
        for offer in offers
        if _is_called(offer.features, codec) or offer.index.summary.fingerprint in codec.split(",")
    ]
    # It may be the same codec in another place.
    if offers and not kinds and not is_folder_name(codec.partition(",")[0]):
        kinds = [load_extractor(codec, "data.codec").features()]
    return {kind.digest: kind for kind in kinds}


def _fits(kind: Features, named: Mapping[str, Features] | None, wanted: Features | None) -> bool:
    """Return True if features are of a kind that `data.codec` allows, and that the model was trained on."""
    is_wanted = not wanted or (kind.digest == wanted.digest and kind.channels >= wanted.channels)
    return is_wanted and (named is None or kind.digest in named)


def _as_named(found: _Found, named: Mapping[str, Features] | None) -> _Found:
    """Return the features under the name that `data.codec` gives their codec, which may have moved."""
    kind = (named or {}).get(found.features.digest, found.features)
    return _Found(found.index, replace(found.features, extractor=kind.extractor, revision=kind.revision))


def _handle(found: _Found, among: Sequence[_Found]) -> str:
    """Return the `data.codec` that picks these features: the codec's name, or a fingerprint if that is shared."""
    namesakes = {other.features.digest for other in among if other.features.extractor == found.features.extractor}
    return found.features.extractor if len(namesakes) == 1 else found.index.summary.fingerprint


def _is_called(features: Features, codec: str) -> bool:
    return features.extractor in (codec, str(user_path(codec).resolve()))


def _common(found: Mapping[str, _Found], wanted: Features | None) -> Features:
    """Return the description of features for all data sources, with the channels the model wants or else the fewest."""
    fewest = min((offer.features for offer in found.values()), key=lambda kind: kind.channels)
    return replace(fewest, channels=(wanted or fewest).channels, channels_first=False)


def _lacking(shards: Index, offers: Sequence[_Found], wanted: Features | None, codec: str | None) -> UserError:
    """Return the error for shards that lack the needed features, with the command that makes them."""
    has = f" It has: {'; '.join(str(offer.features) for offer in offers)}." if offers else ""
    if wanted:
        lacked, flags = f"what the model was trained on ({wanted})", f"--codec {wanted.extractor}"
        if wanted.codebook_size:
            flags += f" --codebooks {wanted.channels}"
    elif codec:
        lacked, flags = f"codes of {codec}", f"--codec {'NAME' if is_folder_name(codec) else codec}"
    else:
        lacked, flags = "its features", "--codec NAME"
    return UserError(f"{shards.location} lacks {lacked}.{has} Run `tts-ds encode {shards.location} {flags}`.")
