"""The least model that an engine can train."""

from torch import nn


class BareModel(nn.ModuleDict):
    """Named modules with no losses of their own, all of which take part in every pass."""

    def optional_modules(self):
        return []
