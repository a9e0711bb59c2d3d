"""Replays the model's stacks of layers from CUDA graphs, so that a short pass does not wait for the host.

The first updates run plainly, and show which shapes come. All ranks then record the same shapes at once, and check
their first replay. Nothing is recorded later: a pass that fits no graph runs plainly.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tts_ds.distributed.world import World
from tts_ds.nn.stacks import Result, StackCall, stacks_run_by
from tts_ds.train.engine.gradients import ReduceScatter
from tts_ds.train.engine.graph_shapes import PassShape, planned_shapes
from tts_ds.train.engine.replay import StackGraphs, as_tuple, tensors_of, with_tensors
from tts_ds.train.engine.replay_check import check_replay
from tts_ds.utils.console import log

WATCHED_UPDATES = 8
# The memory that the graphs keep, and that a plain pass needs beside them, as multiples of one pass's memory.
_GRAPHS_MEMORY, _PLAIN_MEMORY = 1.4, 1.3
# The fraction of the GPU's memory that training may fill. The rest is left for evaluation.
_USABLE_MEMORY = 0.9
_MISSES_TO_REPORT = 50


class Graphs:
    """Watches, records and replays the CUDA graphs of one phase of training."""

    def __init__(self, world: World, model: nn.Module, reducer: ReduceScatter) -> None:
        self._world, self._reducer = world, reducer
        self._names = {module: name for name, module in model.named_modules()}
        self._updates = self._passes = 0
        self._seen: defaultdict[Hashable, list[PassShape]] = defaultdict(list)
        # The largest call of each stack so far.
        self._samples: dict[Hashable, StackCall] = {}
        self._recorded: dict[Hashable, StackGraphs] = {}
        self._replayed_in_this_pass: set[Hashable] = set()
        # Calls since the recording that fitted no graph.
        self.misses = 0

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        """Replay from CUDA graphs the stacks of layers called inside, or note their shapes until graphs exist."""
        self._passes += 1
        self._replayed_in_this_pass.clear()
        with stacks_run_by(self._run):
            yield

    def end_update(self) -> None:
        """Count an update, and record the CUDA graphs once enough have been seen.

        Every rank calls it, after the step.
        """
        self._updates += 1
        if self._updates == WATCHED_UPDATES:
            self._record_on_all_ranks()
            self._seen.clear()
            self._samples.clear()

    def _run(self, call: StackCall) -> Result:
        if not torch.is_grad_enabled():
            return call.run()
        key = self._key(call)
        if self._updates < WATCHED_UPDATES:
            return self._watched(key, call)
        graphs = self._recorded.get(key)
        # A second replay would overwrite what the first has kept for its gradient.
        if graphs is None or key in self._replayed_in_this_pass:
            return call.run()
        shape = next(graphs.shapes_for(call.packing), None)
        if shape is None:
            self.misses += 1
            if self.misses == _MISSES_TO_REPORT:
                log.info(
                    f"in {self._passes} passes on rank {self._world.rank}, {self.misses} calls fitted no CUDA graph"
                )
            return call.run()
        self._replayed_in_this_pass.add(key)
        return graphs.replay(call, shape)

    def _key(self, call: StackCall) -> Hashable:
        """Return all that a CUDA graph fixes about a call besides its shape, in a form that is alike on every rank."""
        arguments = tuple(
            (argument.shape[1:], argument.dtype, argument.requires_grad) if isinstance(argument, Tensor) else argument
            for argument in call.arguments
        )
        return self._names.get(call.owner), call.function.__qualname__, arguments

    def _watched(self, key: Hashable, call: StackCall) -> Result:
        """Run a stack of layers without a CUDA graph, and note its shape for recording later."""
        result = call.run()
        if call.owner in self._names and all(output.requires_grad for output in as_tuple(result)):
            self._seen[key].append(PassShape.of(call.packing))
            if key not in self._samples or call.packing.rows > self._samples[key].packing.rows:
                # A batch that is not finite says nothing about a graph.
                finite = [tensor.detach().nan_to_num(0, 0, 0) for tensor in tensors_of(call)]
                self._samples[key] = with_tensors(call, finite)
        return result

    def _record_on_all_ranks(self) -> None:
        """Record CUDA graphs for the shapes that all ranks saw. If any rank cannot, none uses graphs."""
        world = self._world
        seen: defaultdict[Hashable, list[PassShape]] = defaultdict(list)
        for of_rank in world.gather(dict(self._seen)):
            for key, shapes in of_rank.items():
                seen[key] += shapes
        # A call that only some passes make would not repay its graphs.
        plans = {
            key: planned_shapes(seen[key])
            for key, local_shapes in self._seen.items()
            if len(local_shapes) >= self._passes
        }
        refusals = world.gather(self._record(plans))
        for rank, refusal in enumerate(refusals):
            if refusal:
                self._recorded.clear()
                torch.cuda.empty_cache()
                world.info(f"training goes on without CUDA graphs, because on rank {rank} {refusal}")
                return
        self._reducer.share_sums()
        world.info(f"recorded CUDA graphs of {sum(map(len, plans.values()))} shapes, which agree with the plain pass")

    def _record(self, plans: dict[Hashable, list[PassShape]]) -> str | None:
        """Record and check this rank's CUDA graphs. Return why they cannot be used, if that is so."""
        if not plans:
            return "the model has no stack that every pass calls"
        device = self._world.device
        held = torch.cuda.memory_allocated(device)
        of_a_pass = torch.cuda.max_memory_allocated(device) - held
        usable = _USABLE_MEMORY * (torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device))
        if refusal := _lack_of_memory(held + (_GRAPHS_MEMORY + _PLAIN_MEMORY) * of_a_pass, usable):
            return refusal
        torch.cuda.empty_cache()
        for key, shapes in plans.items():
            sample = self._samples[key]
            try:
                self._recorded[key] = StackGraphs(sample, shapes, self._reducer.sums)
                check_replay(self._recorded[key], sample, self._reducer.sums)
            # A model's own code can fail in any way on lengths that are not on the host.
            except Exception as error:
                cause = str(error).strip().partition("\n")[0]
                return f"{sample.function.__qualname__} cannot be replayed: {cause}"
        # A stack that pads its clips takes more than its rows suggest.
        torch.cuda.empty_cache()
        return _lack_of_memory(torch.cuda.memory_reserved(device) + _PLAIN_MEMORY * of_a_pass, usable)


def _lack_of_memory(needed: float, usable: float) -> str | None:
    if needed <= usable:
        return None
    return f"the run could need {needed / 1e9:.0f} GB with them, and the GPU has {usable / 1e9:.0f} for it"
