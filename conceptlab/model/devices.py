"""How large a batch the device takes."""

import math
import re
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import tree

from conceptlab.errors import ConceptLabError

# With two batches under way at once, larger ones take more memory and are hardly faster on a CPU.
_NUMBERS_ON_A_CPU = 2**25
_NUMBERS_NEAR_A_CPU, _FEW = 2**23, 16  # a small model is faster in batches that its caches hold, down to a few
_BYTES_PER_NUMBER = 64  # of a GPU's memory: two batches at once, their gradients, and room to spare
_USUAL_GPU = 8 * 2**30  # TensorFlow does not tell a GPU's size
_LARGEST = 256
_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED|ResourceExhausted|[Oo]ut ?[Oo]f ?[Mm]emory|ALLOC_FAILED|can't allocate"
)


def batch_size(numbers: int, memory: int | None = None) -> int:
    """For a model whose layers give so many `numbers` for each example, on a GPU with that `memory` or on a CPU."""
    if memory:
        return fitting(numbers, max(_NUMBERS_ON_A_CPU, memory / _BYTES_PER_NUMBER))
    return min(fitting(numbers), max(fitting(numbers, _NUMBERS_NEAR_A_CPU), _FEW))


def fitting(numbers: int, room: float = _NUMBERS_ON_A_CPU) -> int:
    return int(np.clip(2 ** round(math.log2(room / numbers)), 1, _LARGEST))


def gpu_memory() -> int | None:
    """In bytes. None where Keras computes on the CPU."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return _USUAL_GPU if "GPU" in tf.zeros(1).device else None
    if keras.backend.backend() == "jax":
        (device,) = keras.ops.zeros(1).devices()
        return None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit", _USUAL_GPU)
    import torch

    device = keras.ops.zeros(1).device
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else None if device.type == "cpu" else _USUAL_GPU


def is_out_of_memory(error: BaseException) -> bool:
    """By its words: each backend has errors of its own for it, and Keras rewraps them."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))


def backing_off(program: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A batch that does not fit is halved until it does, and later ones are cut to that size."""
    most = math.inf

    def run(rows: Any, fixed: Any) -> Any:
        nonlocal most
        if (count := len(tree.flatten(rows)[0])) <= most:
            try:
                return program(rows, fixed)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            # Only here, where the traceback no longer holds the failed pass's tensors.
            if count == 1:
                raise ConceptLabError("The device runs out of memory on one example. Ask about fewer or later layers.")
            most = min(most, math.ceil(count / 2))
        size = int(most)
        pieces = (tree.map_structure(lambda part, at=at: part[at : at + size], rows) for at in range(0, count, size))
        return tree.map_structure(lambda *parts: np.concatenate(parts), *(run(one, fixed) for one in pieces))

    return run
