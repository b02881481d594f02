"""TPU types by the names that `gcloud` gives them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from aajax.errors import InputError

_GIB = 2**30


class _Generation(NamedTuple):
    compiler_name: str
    kinds: tuple[str, ...]  # what JAX calls a device
    counted: int  # how much a chip adds to the number in the type's name
    devices: int  # of one chip; the two cores of a v4 or v5p chip work as one device
    axes: int
    chips: tuple[int, ...]
    memory: int  # bytes a device


_POWERS = tuple(2**power for power in range(2, 12))
_GENERATIONS = {
    "v3": _Generation("v3", ("TPU v3",), 2, 2, 2, (4, *_POWERS[2:9]), 16 * _GIB),
    "v4": _Generation("v4", ("TPU v4",), 2, 1, 3, _POWERS, 32 * _GIB),
    "v5e": _Generation("v5e", ("TPU v5 lite", "TPU v5e"), 1, 1, 2, (1, *_POWERS[:7]), 16 * _GIB),
    "v5p": _Generation("v5", ("TPU v5", "TPU v5p"), 2, 1, 3, _POWERS, 95 * _GIB),
    "v6e": _Generation("v6e", ("TPU v6 lite", "TPU v6e"), 1, 1, 2, (1, *_POWERS[:7]), 32 * _GIB),
}


@dataclass(frozen=True)
class Tpu:
    name: str
    kinds: tuple[str, ...]
    devices: int
    hosts: int
    memory: int  # bytes a device
    topology: str  # as the compiler names it
    megacore: bool


def tpu_named(name: str) -> Tpu:
    match = re.fullmatch(r"(\w+)-(\d{1,6})", str(name).lower().replace("v5litepod", "v5e"))
    if not match or match[1] not in _GENERATIONS:
        raise InputError(
            f"`tpu` must be a type such as v3-8, got {name!r}; the generations are "
            f"{', '.join(_GENERATIONS)}"
        )
    generation = _GENERATIONS[match[1]]
    sizes = {generation.counted * chips: chips for chips in generation.chips}
    if int(match[2]) not in sizes:
        raise InputError(
            f"there is no {name}; the sizes of {match[1]} are {', '.join(map(str, sizes))}"
        )
    chips = sizes[int(match[2])]
    # As near to a square or a cube as powers of two allow, which is how slices are wired.
    doublings = chips.bit_length() - 1
    sides = [2 ** ((doublings + axis) // generation.axes) for axis in range(generation.axes)]
    if sides == [1, 2, 2]:
        sides.reverse()
    return Tpu(
        name=match[0],
        kinds=generation.kinds,
        devices=chips * generation.devices,
        hosts=1 if chips <= 8 and generation.counted == 1 else chips // 4,
        memory=generation.memory,
        topology=f"{generation.compiler_name}:{'x'.join(map(str, sides))}",
        megacore=generation.counted > generation.devices,
    )
