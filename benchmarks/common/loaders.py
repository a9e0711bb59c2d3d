"""Builds the trainer's loader without a trainer."""

from tts_ds.config.schema import DataConfig, TextConfig, TrainConfig
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.loading.loader import Loader
from tts_ds.data.sampling.balance import Packer
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources
from tts_ds.data.vocabulary import CorpusText
from tts_ds.text.front_end import FrontEnd


def loader_of(data: DataConfig, rank: int = 0, ranks: int = 1) -> Loader:
    """Return a rank's loader with the default micro-batch, for a family that pads.

    With `data.workers` unset, it reads on the caller's thread.
    """
    sources = open_sources(data)
    tokenizer = CorpusText.of(sources, data, FrontEnd()).tokenizer(TextConfig())
    reader = ClipReader(SpanReader(sources, data), tokenizer, sources[0].index.summary.sample_rate)
    packer = Packer(1000 * TrainConfig().micro_batch_seconds)
    return Loader(GlobalSampler(sources, data, seed=0), reader, packer, rank, ranks, data.workers or 0)
