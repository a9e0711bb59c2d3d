"""The clips that the audit of transcripts ranks, including those that the run held out, filtered or excluded."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tts_ds.config.schema import DataConfig
from tts_ds.data.format.index import Index
from tts_ds.data.format.storage import is_remote
from tts_ds.data.sampling.filters import Selection
from tts_ds.data.sampling.sources import ONLY_SOURCE, Source, source_configs, speakers_of
from tts_ds.errors import UserError
from tts_ds.evaluation.sample import sampled_indexes
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.utils.files import user_path


@dataclass(frozen=True)
class Chunk:
    """Clips of one corpus that the audit of transcripts scores together, using each other's texts as wrong ones."""

    # An index into `AuditedCorpus.sources`.
    source: int
    rows: range | NDArray[np.intp]


@dataclass(frozen=True)
class AuditedCorpus:
    """The shards that the audit of transcripts reads, and how many of their clips it takes."""

    sources: list[Source]
    # True if these are exactly the shards of the run, so that their speakers' numbers mean something to its model.
    is_training_data: bool
    # The size of the sample, or None for all clips.
    sample: int | None = None

    @classmethod
    def open(cls, checkpoint: Checkpoint, shards: str | None, sample: int | None = None) -> Self:
        """Open the given shards, or else those that the checkpoint was trained on."""
        trained_on = {name: data["fingerprint"] for name, data in checkpoint.state["data"].items()}
        if shards:
            index = Index(shards, checkpoint.recipe.data)
            names = [name for name, fingerprint in trained_on.items() if fingerprint == index.summary.fingerprint]
            indexes = {names[0] if names else ONLY_SOURCE: index}
        else:
            indexes = {
                name: _training_index(source.path, checkpoint.recipe.data)
                for name, source in source_configs(checkpoint.recipe.data).items()
            }
        sources: list[Source] = []
        for name, index in indexes.items():
            selection = Selection(index, DataConfig(), np.empty(0, np.uint64), editions={})
            sources.append(Source(name, index, selection, share=0.0, first_speaker=speakers_of(sources)))
        if sample is not None and sample >= sum(map(len, indexes.values())):
            sample = None
        return cls(sources, {source.name: source.fingerprint for source in sources} == trained_on, sample)

    @property
    def fingerprints(self) -> dict[str, str]:
        """The fingerprint of each source's shards, by the source's name."""
        return {source.name: source.fingerprint for source in self.sources}

    @property
    def stored_clips(self) -> int:
        """The number of clips in the shards."""
        return sum(len(source.index) for source in self.sources)

    @property
    def clips(self) -> int:
        """The number of clips that the audit of transcripts ranks: those of its sample, or else all."""
        return self.sample or self.stored_clips

    @property
    def has_named_sources(self) -> bool:
        return list(self.fingerprints) != [ONLY_SOURCE]

    def chunks(self, most_rows: int) -> list[Chunk]:
        """Cut each source's clips into chunks of equal size, so that the last has as many wrong texts as the rest."""
        chunks = []
        for source, rows in enumerate(self._rows_by_source()):
            count = -(-len(rows) // most_rows)
            for index in range(count):
                chunks.append(Chunk(source, rows[index * len(rows) // count : (index + 1) * len(rows) // count]))
        return chunks

    def _rows_by_source(self) -> list[range | NDArray[np.intp]]:
        sizes = [len(source.index) for source in self.sources]
        if self.sample is None:
            return [range(size) for size in sizes]
        # The sample is drawn from all sources laid end to end, so that each has its share.
        chosen, starts = sampled_indexes(self.stored_clips, self.sample), np.cumsum([0, *sizes[:-1]])
        by_source = np.split(chosen, np.searchsorted(chosen, starts[1:]))
        return [rows - start for rows, start in zip(by_source, starts, strict=True)]


def _training_index(path: str, data: DataConfig) -> Index:
    if not (is_remote(path) or user_path(path).exists()):
        raise UserError(
            f"The run was trained on {path}, which does not exist. "
            "Start the audit in the folder where training was started, or give --shards SHARDS."
        )
    return Index(path, data)
