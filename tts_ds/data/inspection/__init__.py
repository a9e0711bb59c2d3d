"""Describing what folders of shards hold, as figures and as text. Tars are read only to verify them."""

from tts_ds.data.inspection.checks import check_shards, open_finished, shard_faults
from tts_ds.data.inspection.figures import inspect_shards
from tts_ds.data.inspection.text import describe
from tts_ds.data.inspection.vocabulary import Vocabulary

__all__ = ["Vocabulary", "check_shards", "describe", "inspect_shards", "open_finished", "shard_faults"]
