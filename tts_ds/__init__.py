"""Text-to-speech pretraining on DeepSpeed. Importing this package loads neither torch nor DeepSpeed."""

from tts_ds.utils import startup

# This must come before any other import, which a file in the working folder could otherwise shadow.
if startup.is_started_as_module():
    startup.leave_working_folder()
    startup.limit_spinning()

from typing import TYPE_CHECKING

from tts_ds.errors import UserError

__all__ = ["Synthesizer", "UserError"]
# setup.py reads the version from this line.
__version__ = "0.3.0"

if TYPE_CHECKING:
    from tts_ds.inference.synthesizer import Synthesizer
else:

    def __getattr__(name: str) -> type:
        """Import Synthesizer when it is first used, because it loads torch."""
        if name != "Synthesizer":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tts_ds.inference.synthesizer import Synthesizer

        return Synthesizer

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
