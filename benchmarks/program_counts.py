"""Counting the work in a program's text. Calls are inlined, and loops multiplied by their trips.

Constants, reshapes and broadcasts count as nothing, and a broadcast value is read at the size that
it had before. A slice or a gather reads only what it returns, and an update of a slice or a scatter
touches only as much as it is given. Of a conditional, the largest branch counts.
"""

import math
import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from jax.extend.mlir import ir
from jax.interpreters import mlir

MEAN_TRIPS = "mean_trips"  # XLA metadata that gives the trips of a loop with no constant limit

_STATED_TRIPS = re.compile(rf'{MEAN_TRIPS} ?= ?"([\d.]+)"')
_VIEWS = {"broadcast_in_dim", "reshape"}
_FREE = {*_VIEWS, "constant", "return", "optimization_barrier", "sharding_constraint"}
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_OPCODE = re.compile(r" = .*? ([a-z][a-z-]*)\(")


class Counts(NamedTuple):
    """`read` and `written` are bytes. `open_loops` are those whose trips are not known."""

    operations: float = 0
    elements: float = 0
    read: float = 0
    written: float = 0
    gathers: float = 0
    scatters: float = 0
    open_loops: float = 0


def count_operations(stablehlo: str, devices: int = 1) -> Counts:
    """For one of `devices`. Outside a shard_map, they are taken to share every array evenly."""
    with mlir.make_ir_context():
        module = ir.Module.parse(stablehlo)
        functions = {
            ir.StringAttr(each.attributes["sym_name"]).value: each
            for each in module.body.operations
        }

        @cache
        def of_function(name: str, sharers: int) -> Counts:
            return of_region(functions[name].regions[0], sharers)

        def of_region(region: Any, sharers: int) -> Counts:
            operations = region.blocks[0].operations
            return _total(of_operation(each.operation, sharers) for each in operations)

        def of_operation(operation: Any, sharers: int) -> Counts:
            name = _name(operation)
            if name == "call":
                callee = ir.FlatSymbolRefAttr(operation.attributes["callee"]).value
                return of_function(callee, sharers)
            if name == "manual_computation":
                return of_region(operation.regions[0], 1)
            if name in ("case", "if"):
                branches = (of_region(each, sharers) for each in operation.regions)
                return max(branches, key=lambda each: each.written)
            if name != "while":
                return _own_counts(operation, sharers)
            body = of_region(operation.regions[1], sharers)
            if (trips := _trips(operation)) is None and (trips := _stated(operation)) is None:
                return _total([body, Counts(open_loops=1)])
            return Counts(*(trips * each for each in body))

        return of_function("main", devices)


def count_kernels(hlo: str) -> float:
    """In compiled HLO, the instructions that run: fusions, and whatever was left outside them."""
    found = _COMPUTATION.findall(hlo)
    bodies = {name: body for _, name, body in found}

    @cache
    def of_computation(name: str) -> float:
        return sum(map(of_instruction, bodies[name].splitlines()))

    def of_instruction(line: str) -> float:
        opcode = _OPCODE.findall(line)[0]
        if opcode == "while":
            trips = re.findall(r'known_trip_count":\{"n":"(\d+)"', line)
            trips = trips or _STATED_TRIPS.findall(line) or [1]
            return float(trips[0]) * of_computation(re.findall(r"body=%([\w.-]+)", line)[0])
        if opcode in ("call", "conditional"):
            names = re.findall(r"%([\w.-]+)", line.partition(f" {opcode}(")[2])
            return max(of_computation(name) for name in names if name in bodies)
        return opcode not in _NO_KERNEL

    return sum(of_computation(name) for is_entry, name, _ in found if is_entry)


def _own_counts(operation: Any, sharers: int) -> Counts:
    name, inputs, outputs = _name(operation), list(operation.operands), list(operation.results)
    if name in _FREE:
        return Counts()
    if name in ("slice", "dynamic_slice", "gather"):
        inputs[0] = outputs[0]
    elif name == "dynamic_update_slice":
        inputs, outputs = inputs[1:], inputs[1:2]
    elif name == "scatter":
        inputs, outputs = inputs[len(outputs) :], inputs[-len(outputs) :]
    return Counts(
        operations=1,
        elements=sum(map(_elements, outputs)) / sharers,
        read=sum(_bytes(_before_views(each)) for each in inputs) / sharers,
        written=sum(map(_bytes, outputs)) / sharers,
        gathers=int(name == "gather"),
        scatters=int(name == "scatter"),
    )


def _trips(loop: Any) -> float | None:
    """For a counter that runs between two constants, as that of `lax.scan` does."""
    test = _maker(list(loop.regions[0].blocks[0].operations)[-1].operands[0])
    if test is None or _name(test) != "compare":
        return None
    counter, limit = test.operands
    if _maker(counter) is not None or "LT" not in str(test.attributes["comparison_direction"]):
        return None
    start, stop = _constant(loop.operands[ir.BlockArgument(counter).arg_number]), _constant(limit)
    return None if start is None or stop is None else stop - start


def _stated(loop: Any) -> float | None:
    name = "mhlo.frontend_attributes"
    found = name in loop.attributes and _STATED_TRIPS.search(str(loop.attributes[name]))
    return float(found[1]) if found else None


def _constant(value: Any) -> int | None:
    if (maker := _maker(value)) is None or _name(maker) != "constant":
        return None
    return int(re.findall(r"dense<(-?\d+)>", str(maker.attributes["value"]))[0])


def _before_views(value: Any) -> Any:
    while (maker := _maker(value)) is not None and _name(maker) in _VIEWS:
        value = maker.operands[0]
    return value


def _maker(value: Any) -> Any:
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def _name(operation: Any) -> str:
    return operation.name.partition(".")[2]


def _elements(value: Any) -> int:
    return math.prod(ir.RankedTensorType(value.type).shape)


def _bytes(value: Any) -> int:
    bits = int(re.findall(r"\d+", str(ir.RankedTensorType(value.type).element_type))[0])
    return _elements(value) * math.ceil(bits / 8)


def _total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))
