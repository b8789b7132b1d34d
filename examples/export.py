"""Exports the example programs from JAX, each with its arguments and JAX's result.

    pip install jax && python examples/export.py [NAME...]

To export a program of your own, call `export` below with it. The module alone takes one line:

    jax.jit(function).lower(*arguments).compiler_ir("hlo").as_serialized_hlo_module_proto()
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from programs import PROGRAMS

# For each numpy type: its `PrimitiveType`, and the field of a `LiteralProto` that holds its elements.
ELEMENT_TYPES = {"bool": (1, 2), "int32": (4, 4), "uint32": (8, 6), "float32": (11, 8), "bfloat16": (16, 13)}
TUPLE = 13


def export(function: Callable[..., Any], arguments: Sequence[Any], path: Path) -> None:
    """Writes `function`, its arguments and its result as an `HloSnapshot`, which `hlo e2e PATH` checks."""
    jitted = jax.jit(function, keep_unused=True)
    computation: Any = jitted.lower(*arguments).compiler_ir("hlo")
    # A module takes and gives the leaves of JAX's trees.
    inputs = [np.asarray(leaf) for leaf in jax.tree.leaves(arguments)]
    outputs = [np.asarray(leaf) for leaf in jax.tree.leaves(jitted(*arguments))]
    is_tuple = computation.program_shape().result_shape().is_tuple()
    path.write_bytes(
        field(1, field(1, computation.as_serialized_hlo_module_proto()))
        + b"".join(field(2, literal(array)) for array in inputs)
        + field(3, tuple_literal(outputs) if is_tuple else literal(outputs[0]))
    )


# jaxlib has no class for a snapshot, and the few fields of one are quickly written by hand.
def varint(value: int) -> bytes:
    value %= 1 << 64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def shape(array: NDArray[Any]) -> bytes:
    row_major = field(1, b"".join(map(varint, reversed(range(array.ndim)))))
    dimensions = field(3, b"".join(map(varint, array.shape)))
    return field(2, ELEMENT_TYPES[array.dtype.name][0]) + dimensions + field(5, row_major)


def literal(array: NDArray[Any]) -> bytes:
    elements = b"".join(varint(int(it)) for it in array.flat) if array.dtype.kind in "biu" else array.tobytes()
    return field(1, shape(array)) + field(ELEMENT_TYPES[array.dtype.name][1], elements)


def tuple_literal(arrays: Sequence[NDArray[Any]]) -> bytes:
    shapes = field(2, TUPLE) + b"".join(field(4, shape(array)) for array in arrays)
    return field(1, shapes) + b"".join(field(10, literal(array)) for array in arrays)


def main(names: Sequence[str]) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    # Source locations then name files, not the folders of whoever ran this.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    folder = Path(__file__).parent
    index = json.loads((folder / "index.json").read_text())
    for name in names or PROGRAMS:
        function, arguments = PROGRAMS[name](np.random.default_rng(0))
        export(function, arguments, folder / f"{name}.snapshot.pb")
        devices = max(len(leaf.sharding.device_set) for leaf in jax.tree.leaves(arguments))
        index[name] = {"rtol": 1e-5, "ntol": 1e-5} | ({"partitions": devices} if devices > 1 else {})
    rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in sorted(index.items()))
    (folder / "index.json").write_text(f"{{\n{rows}\n}}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
