"""Runs a random graph on a random target and rank, and compares with LiteRT."""

import dataclasses

import numpy as np
from builder import run_interpreter, run_litert
from random_graphs import RandomGraph
from targets import TARGETS, ranked, runnable

from cldelegate import Interpreter

TOLERANCES = {"fp32": 2e-5, "fp16": 1e-2}  # of the largest value on the way to an output
# The matrix primitives' portable twins compile slowly.
ODDS = {name: 1 if target.matrix_tiles else 2 for name, target in TARGETS.items()} | {"own": 10}


class Trial:
    def __init__(self, seed, steps, device):
        self.graph = graph = RandomGraph(seed, steps)
        self.model = graph.model(graph.outputs)
        fitting = [name for name in ODDS if _fits(TARGETS.get(name, device.target), device.facts)]
        [name] = graph.chance.choices(fitting, [ODDS[name] for name in fitting])
        rank = graph.pick([0, 0, graph.between(1, 12), graph.between(1, 500)])
        target = ranked(runnable(TARGETS.get(name, device.target), device), rank)
        if name != "own":
            target = dataclasses.replace(target, compute_units=graph.pick([1, 2, 3, 16, 100]))
        # Under fp16, some graphs keep their smaller layers in float32.
        target = dataclasses.replace(target, least_half_gain=graph.pick([0, 20, 60, 150]) / target.compute_units)
        self.device, self.precision = device.with_target(target), graph.pick(["fp32"] * 3 + ["fp16"])
        self.label = f"seed {seed}, {steps} steps, on {name} at rank {rank} in {self.precision}"

    def check(self):
        """Runs ordinary inputs, then some with NaN, then some with infinities, and then the first again."""
        graph = self.graph
        interpreter = Interpreter(model_content=self.model, device=self.device, precision=self.precision)
        inputs = graph.random_inputs()
        first = run_interpreter(interpreter, inputs)
        assert set(interpreter.plan_summary()["fallback_ops"]) <= {"CAST"}, interpreter.plan_summary()
        self._compare(first, inputs, self._tolerances(inputs))
        others = graph.random_inputs()
        places = [graph.generator.random(each.shape) < 2 / each.size for each in others]

        def with_value(value):
            return [
                np.where(at, np.float32(value), x) if x.dtype.kind == "f" else x
                for x, at in zip(others, places, strict=True)
            ]

        tolerances, with_nan = self._tolerances(others), with_value(np.nan)
        finite = list(map(with_value, (99, -99, 0.5)))
        # The maximum of nothing but NaN is the lowest float, and sums of those overflow too.
        overflows = any((abs(x) == np.finfo(np.float32).max).any() for x in self._floats(with_nan).values())
        self._compare(run_interpreter(interpreter, with_nan), with_nan, tolerances, finite if overflows else ())
        if interpreter.plan_summary()["precision"] != self.precision:  # an overflow ends fp16 for good
            first = run_interpreter(Interpreter(model_content=self.model, device=self.device), inputs)
        assert all(map(np.array_equal, first, run_interpreter(interpreter, inputs))), "results differ from run to run"
        infinite = with_value(graph.pick([np.inf, -np.inf]))
        self._compare(run_interpreter(interpreter, infinite), infinite, tolerances, [with_nan, *finite])

    def _floats(self, inputs):
        """LiteRT's value of every float tensor that is computed."""
        tensors = [tensor for node in self.graph.nodes for tensor in node.outputs]
        values = zip(tensors, run_litert(self.graph.model(tensors), inputs), strict=True)
        return {tensor: value for tensor, value in values if tensor.dtype.kind == "f"}

    def _tolerances(self, inputs):
        graph, values = self.graph, self._floats(inputs)
        largest = {}
        for node in graph.nodes:
            before = max(largest.get(tensor, 1) for tensor in node.operands)
            for tensor in node.outputs:
                largest[tensor] = max(before, np.abs(values[tensor]).max()) if tensor in values else 1
        # In fp16, all readers of a convolution's input see it in half precision.
        rounded = values if self.precision == "fp16" else graph.inexact
        return [TOLERANCES[self.precision] * largest[x] * (x in rounded) for x in graph.outputs]

    def _compare(self, results, inputs, tolerances, stand_ins=()):
        """Where sums overflow, their order decides. So inexact elements count only if `stand_ins` leave them alone."""
        answers, alternatives = run_litert(self.model, inputs), [run_litert(self.model, each) for each in stand_ins]
        for number, (got, wanted, tolerance) in enumerate(zip(results, answers, tolerances, strict=True)):
            for alternative in alternatives if tolerance else ():
                got = np.where(alternative[number] == wanted, got, wanted)
            name = self.graph.outputs[number].name
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, strict=True, err_msg=name)

    def __str__(self):
        names = {tensor: tensor.name or "constant" for node in self.graph.nodes for tensor in node.operands}
        lines = [
            f"{node.output.name} {node.output.dtype}{list(node.output.shape)} of {[names[x] for x in node.operands]}"
            for node in self.graph.nodes
        ]
        return "\n".join([self.label, f"inputs {[x.shape for x in self.graph.inputs]}", *lines])


def _fits(target, facts):
    return target.group_size <= facts.max_group_size and (
        (target.is_cpu and facts.kind == "cpu") or target.local_bytes <= facts.local_bytes
    )
