"""The example programs. Each builder gives a JAX function and arguments for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.random import Generator

Program = tuple[Callable[..., Any], list[Any]]
Weights = dict[str, Array]


def normal(rng: Generator, *shape: int) -> Array:
    return jnp.asarray(rng.standard_normal(shape, np.float32))


def weight(rng: Generator, *shape: int) -> Array:
    return normal(rng, *shape) * shape[-2] ** -0.5


def mesh_of(**axes: int) -> Mesh:
    return Mesh(np.array(jax.devices()[:4]).reshape(*axes.values()), tuple(axes))


def place(array: Array, mesh: Mesh, *axes: str | None) -> Array:
    placed: Array = jax.device_put(array, NamedSharding(mesh, P(*axes)))
    return placed


def rms_norm(x: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def descend(loss: Callable[..., Array], weights: Weights, *batch: Array) -> tuple[Array, Weights]:
    value, gradients = jax.value_and_grad(loss)(weights, *batch)
    return value, {name: weights[name] - 0.1 * gradients[name] for name in weights}


def mlp_train_step(rng: Generator) -> Program:
    """One step of gradient descent on a classifier with two layers."""

    def loss(weights: Weights, x: Array, labels: Array) -> Array:
        logits = jax.nn.relu(x @ weights["hidden"] + weights["bias"]) @ weights["out"]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()

    def train_step(weights: Weights, x: Array, labels: Array) -> tuple[Array, Weights]:
        return descend(loss, weights, x, labels)

    weights = {"hidden": weight(rng, 48, 96), "bias": normal(rng, 96), "out": weight(rng, 96, 10)}
    return train_step, [weights, normal(rng, 64, 48), jnp.asarray(rng.integers(0, 10, 64, np.int32))]


def transformer_block(rng: Generator) -> Program:
    """Causal attention with four heads, then a gated feed-forward layer."""

    def block(weights: Weights, x: Array) -> Array:
        q, k, v = jnp.einsum("btd,ndk->nbtk", rms_norm(x), weights["qkv"]).reshape(3, 2, 24, 4, 8)
        scores = jnp.einsum("bqhk,bthk->bhqt", q, k) * 8**-0.5
        attention = jax.nn.softmax(jnp.where(jnp.tri(24, dtype=bool), scores, -jnp.inf))
        x = x + jnp.einsum("bhqt,bthk->bqhk", attention, v).reshape(x.shape) @ weights["merge"]
        gate, value = jnp.split(rms_norm(x) @ weights["up"], 2, axis=-1)
        return x + (jax.nn.gelu(gate) * value) @ weights["down"]

    shapes = {"qkv": (3, 32, 32), "merge": (32, 32), "up": (32, 128), "down": (64, 32)}
    return block, [{name: weight(rng, *shape) for name, shape in shapes.items()}, normal(rng, 2, 24, 32)]


def conv_net(rng: Generator) -> Program:
    """Two convolutions with pooling, then a dense layer."""

    def classify(weights: Weights, x: Array) -> Array:
        for name in ("first", "second"):
            x = lax.conv_general_dilated(x, weights[name], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jax.nn.log_softmax(x.reshape(4, -1) @ weights["dense"])

    shapes = {"first": (3, 3, 3, 8), "second": (3, 3, 8, 16), "dense": (256, 10)}
    return classify, [{name: weight(rng, *shape) for name, shape in shapes.items()}, normal(rng, 4, 16, 16, 3)]


def decode_loop(rng: Generator) -> Program:
    """Greedy decoding in a loop that updates a cache of keys and values in place."""
    steps = 16

    def decode(weights: Weights, first: Array) -> tuple[Array, Array]:
        def step(position: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            tokens, cache = state
            x = weights["tokens"][tokens[:, position]] + weights["positions"][position]
            qkv = jnp.einsum("bd,ndk->nbk", rms_norm(x), weights["qkv"])
            cache = lax.dynamic_update_index_in_dim(cache, qkv[1:], position, axis=2)
            scores = jnp.einsum("bk,btk->bt", qkv[0], cache[0]) * 32**-0.5
            attention = jax.nn.softmax(jnp.where(jnp.arange(steps) <= position, scores, -jnp.inf))
            logits = rms_norm(x + jnp.einsum("bt,btk->bk", attention, cache[1])) @ weights["out"]
            return tokens.at[:, position + 1].set(logits.argmax(axis=-1)), cache

        start = jnp.zeros((4, steps + 1), jnp.int32).at[:, 0].set(first), jnp.zeros((2, 4, steps, 32))
        end: tuple[Array, Array] = lax.fori_loop(0, steps, step, start)
        return end

    weights = {"tokens": normal(rng, 64, 32), "positions": normal(rng, steps, 32)}
    weights |= {"qkv": weight(rng, 3, 32, 32), "out": weight(rng, 32, 64)}
    return decode, [weights, jnp.arange(4, dtype=jnp.int32)]


def matmul_all_gather(rng: Generator) -> Program:
    """Each of four devices gathers all rows and multiplies them by its own columns."""
    mesh = mesh_of(model=4)

    def matmul(x: Array, w: Array) -> Array:
        return jnp.dot(lax.all_gather(x, "model", tiled=True), w)

    mapped = jax.shard_map(matmul, mesh=mesh, in_specs=(P("model"), P(None, "model")), out_specs=P(None, "model"))
    return mapped, [place(normal(rng, 64, 48), mesh, "model"), place(weight(rng, 48, 64), mesh, None, "model")]


def matmul_all_reduce(rng: Generator) -> Program:
    """Each of four devices contracts a quarter, and the partial products are summed."""
    mesh = mesh_of(model=4)

    def matmul(x: Array, w: Array) -> Array:
        total: Array = lax.psum(x @ w, "model")
        return total

    mapped = jax.shard_map(matmul, mesh=mesh, in_specs=(P(None, "model"), P("model")), out_specs=P())
    return mapped, [place(normal(rng, 48, 64), mesh, None, "model"), place(weight(rng, 64, 48), mesh, "model")]


def fsdp_tensor_parallel(rng: Generator) -> Program:
    """A training step whose weights are cut along both axes of a 2 x 2 mesh, and whose batch along one."""
    mesh = mesh_of(data=2, model=2)

    def loss(weights: Weights, x: Array, target: Array) -> Array:
        hidden = lax.with_sharding_constraint(jnp.tanh(x @ weights["up"]), NamedSharding(mesh, P("data", "model")))
        return jnp.mean((x + hidden @ weights["down"] - target) ** 2)

    def train_step(weights: Weights, x: Array, target: Array) -> tuple[Array, Weights]:
        return descend(loss, weights, x, target)

    up, down = place(weight(rng, 32, 96), mesh, "data", "model"), place(weight(rng, 96, 32), mesh, "model", "data")
    return train_step, [{"up": up, "down": down}, *(place(normal(rng, 64, 32), mesh, "data") for _ in range(2))]


def mixture_of_experts(rng: Generator) -> Program:
    """Each token travels to the device of its best expert and back. An expert takes six tokens from each device."""
    mesh, capacity = mesh_of(expert=4), 6

    def by_device(x: Array) -> Array:
        constrained: Array = lax.with_sharding_constraint(x, NamedSharding(mesh, P("expert")))
        return constrained

    def layer(router: Array, up: Array, down: Array, x: Array) -> Array:
        gates = jax.nn.softmax(x @ router)
        choice = jax.nn.one_hot(gates.argmax(axis=-1), 4, dtype=jnp.int32)
        dispatch = jax.nn.one_hot(jnp.cumsum(choice, axis=1) * choice - 1, capacity)
        arrived = by_device(jnp.einsum("gtec,gtd->egcd", dispatch, x))
        hidden = jax.nn.relu(jnp.einsum("egcd,edh->egch", arrived, up))
        returned = by_device(jnp.einsum("egch,ehd->gecd", hidden, down))
        return x + jnp.einsum("gtec,gecd->gtd", dispatch * gates[..., None], returned)

    sharded = [weight(rng, 4, 24, 48), weight(rng, 4, 48, 24), normal(rng, 4, 16, 24)]
    return layer, [place(weight(rng, 24, 4), mesh), *(place(array, mesh, "expert") for array in sharded)]


def stencil(rng: Generator) -> Program:
    """Heat flows over a plate that is cut 2 x 2, so neighbours exchange their borders in every step."""
    mesh = mesh_of(rows=2, columns=2)

    def diffuse(plate: Array) -> Array:
        def step(_: Array, u: Array) -> Array:
            padded = jnp.pad(u, 1)
            return u + 0.2 * (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * u)

        end: Array = lax.fori_loop(0, 10, step, plate)
        return end

    return diffuse, [place(normal(rng, 64, 64), mesh, "rows", "columns")]


ON_ONE_DEVICE = (mlp_train_step, transformer_block, conv_net, decode_loop)
ON_FOUR_DEVICES = (matmul_all_gather, matmul_all_reduce, fsdp_tensor_parallel, mixture_of_experts, stencil)
PROGRAMS = {builder.__name__: builder for builder in ON_ONE_DEVICE + ON_FOUR_DEVICES}
