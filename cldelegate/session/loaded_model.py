"""A loaded model: the state behind one Interpreter and its signature runners."""

from __future__ import annotations

import threading
from typing import Any

from cldelegate.plan import DeviceStep
from cldelegate.runtime.drivers import LITERT
from cldelegate.session.builder import Builder, fallbacks
from cldelegate.session.model_file import ModelFile
from cldelegate.session.options import Options
from cldelegate.session.subgraph import Subgraph


class Session:
    """Threads take turns: each call holds one lock, since subgraphs share weights and variables."""

    def __init__(self, content: bytes, options: Options) -> None:
        self.options = options
        self.file = ModelFile(content, options.compress_zero_points)
        self.builder = Builder(self.file, options)
        self.main = Subgraph(self.builder, 0, threading.RLock())
        self._subgraphs = {0: self.main}

    def subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < self.file.subgraph_count:
            raise ValueError(f"there is no subgraph {index}: the model has {self.file.subgraph_count}")
        with self.main.lock:
            if index not in self._subgraphs:
                self._subgraphs[index] = Subgraph(self.builder, index, self.main.lock)
            return self._subgraphs[index]

    def summary(self, subgraph: Subgraph) -> dict[str, Any]:
        plan = subgraph.executable().plan
        device, refused = self.builder.device, fallbacks(plan)
        device_steps = [step for step in plan.steps if isinstance(step, DeviceStep)]
        return {
            "device": device.name if device else LITERT,
            "precision": self.builder.precision,
            "launches": sum(len(step.launches) for step in device_steps),
            "fallback_ops": [name for name, _ in refused],
            "fallback_reasons": [reason for _, reason in refused],
            "device_partitions": len(device_steps),
            "cpu_partitions": len(plan.steps) - len(device_steps),
            "weight_bytes": sum(block.nbytes for block in plan.blocks.values()),
            "arena_bytes": sum(plan.arenas.values()),
            "uploaded_weight_bytes": self.builder.shared.uploaded_bytes,
        }
