"""The shards that an audit ranks: all their clips, whatever the run held out, filtered or excluded."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np

from tts_ds.config.schema import DataConfig
from tts_ds.data.format.index import Index
from tts_ds.data.format.storage import is_remote
from tts_ds.data.sampling.filters import Selection
from tts_ds.data.sampling.sources import ONLY_SOURCE, Source, source_configs, speakers_of
from tts_ds.errors import UserError
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.utils.files import user_path


@dataclass(frozen=True)
class Corpus:
    sources: list[Source]
    # Whether these are the very shards of the run, so that their speakers' numbers mean something to its model.
    is_the_runs_own: bool

    @classmethod
    def open(cls, checkpoint: Checkpoint, shards: str | None) -> Self:
        trained_on = {name: data["fingerprint"] for name, data in checkpoint.state["data"].items()}
        if shards:
            index = Index(shards, checkpoint.recipe.data)
            names = [name for name, fingerprint in trained_on.items() if fingerprint == index.summary.fingerprint]
            indexes = {names[0] if names else ONLY_SOURCE: index}
        else:
            indexes = {
                name: _own_index(each.path, checkpoint.recipe.data)
                for name, each in source_configs(checkpoint.recipe.data).items()
            }
        sources: list[Source] = []
        for name, index in indexes.items():
            selection = Selection(index, DataConfig(), np.empty(0, np.uint64), editions={})
            sources.append(Source(name, index, selection, share=0.0, first_speaker=speakers_of(sources)))
        corpus = cls(sources, is_the_runs_own=False)
        return dataclasses.replace(corpus, is_the_runs_own=corpus.fingerprints == trained_on)

    @property
    def fingerprints(self) -> dict[str, str]:
        return {source.name: source.fingerprint for source in self.sources}

    @property
    def clips(self) -> int:
        return sum(len(source.index) for source in self.sources)

    @property
    def has_named_sources(self) -> bool:
        return list(self.fingerprints) != [ONLY_SOURCE]


def _own_index(path: str, data: DataConfig) -> Index:
    if not (is_remote(path) or user_path(path).exists()):
        raise UserError(
            f"The run was trained on {path}, which does not exist. "
            "Start the audit in the folder where training was started, or give --shards SHARDS."
        )
    return Index(path, data)
