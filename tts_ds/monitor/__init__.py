"""The monitor tells whether a model uses its text, in our trainer or in any PyTorch loop (docs/guides/own-loop.md).

The public names are imported when first used, so that `status` and `report` can read verdicts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tts_ds.errors import MonitorError

__all__ = ["Example", "Gap", "MonitorError", "TextMonitor", "text_gap"]

if TYPE_CHECKING:
    from tts_ds.monitor.own_loop.examples import Example
    from tts_ds.monitor.results import Gap
    from tts_ds.monitor.text_monitor import TextMonitor, text_gap
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"Example": "own_loop.examples", "Gap": "results"}.get(name, "text_monitor")
        return getattr(import_module(f"{__name__}.{module}"), name)
