"""The fused LSTM and GRU ops, and decoding the output of a model trained with CTC."""

from typing import Any

import numpy as np

from tfvfs.runtime._kernels.arithmetic import sigmoid
from tfvfs.runtime._kernels.operands import (
    INT64,
    check_indices,
    floating,
    integer,
    narrow,
    require,
    same_type,
)
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array

_STATES = "i cs f o ci co h"


@kernel("LSTMBlockCell", outputs=_STATES)
def lstm_cell(
    *inputs: Array, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> list[Array]:
    same_type(*inputs)
    x, cell, hidden, weights, *peepholes, bias = map(floating, inputs)
    i, new, f, o = np.split(np.concatenate([x, hidden], 1) @ weights + bias, 4, 1)
    if use_peephole:
        i, f = i + cell * peepholes[0], f + cell * peepholes[1]
    i, new, f = sigmoid(i), np.tanh(new), sigmoid(f + forget_bias)
    cell = new * i + cell * f
    cell = np.clip(cell, -cell_clip, cell_clip) if cell_clip > 0 else cell
    o, squashed = sigmoid(o + cell * peepholes[2] if use_peephole else o), np.tanh(cell)
    return [narrow(part, inputs[0]) for part in (i, cell, f, o, new, squashed, squashed * o)]


@kernel("BlockLSTM", outputs=_STATES)
def lstm_block(
    length: Array,
    x: Array,
    cell: Array,
    hidden: Array,
    *weights: Array,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Array]:
    check_indices(length, len(x) + 1)
    states = np.zeros((7, len(x), *cell.shape), x.dtype)
    for step in range(integer(length)):
        states[:, step] = lstm_cell(
            x[step],
            cell,
            hidden,
            *weights,
            forget_bias=forget_bias,
            cell_clip=cell_clip,
            use_peephole=use_peephole,
        )
        cell, hidden = states[1, step], states[6, step]
    return list(states)


@kernel("GRUBlockCell", outputs="r u c h")
def gru_cell(*inputs: Array) -> list[Array]:
    same_type(*inputs)
    x, hidden, gate_weights, weights, gate_bias, bias = map(floating, inputs)
    fits = (gate_bias.shape, bias.shape) == (gate_weights.shape[1:], hidden.shape[1:])
    require(fits, "a bias does not have one value for each unit")
    r, u = np.split(sigmoid(np.concatenate([x, hidden], 1) @ gate_weights + gate_bias), 2, 1)
    c = np.tanh(np.concatenate([x, hidden * r], 1) @ weights + bias)
    return [narrow(part, inputs[0]) for part in (r, u, c, u * (hidden - c) + c)]


@kernel("CTCGreedyDecoder", outputs="decoded_indices decoded_values decoded_shape log_probability")
def decode_greedily(
    logits: Array, lengths: Array, *, merge_repeated: bool = False, blank_index: int = -1
) -> list[Any]:
    steps, batch, classes = logits.shape
    require(lengths.shape == (batch,), "it wants one length for each sequence")
    require(-classes <= blank_index < classes, "blank_index is not a class")
    check_indices(lengths, steps + 1)
    best, inside = logits.argmax(2).T, np.arange(steps) < lengths[:, None]
    kept = inside & (best != blank_index % classes)
    if merge_repeated:
        kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    indices = np.stack([np.nonzero(kept)[0], kept.cumsum(1)[kept] - 1], 1)
    shape = [batch, kept.sum(1).max(initial=0)]
    cost = -np.where(inside, logits.max(2).T, 0).sum(1, keepdims=True)
    return [*(np.asarray(part, INT64) for part in (indices, best[kept], shape)), cost]
