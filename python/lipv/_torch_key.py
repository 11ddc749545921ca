"""Takes a key for generated noise from one of PyTorch's generators."""

import threading

import torch

from ._key import Key

# torch.randint gives the remainder of a random word, so a power of two lets `key_from` match it.
SEEDS = 2**62
_MOVING_AN_OFFSET = threading.Lock()


class _Seed(threading.local):
    """Drawing into a tensor that exists, and reading its memory, takes a third of randint's time.

    Each thread has its own, since a fork could leave a lock held for ever.
    """

    def __init__(self) -> None:
        self.word = Key("Q", [0])
        with torch.inference_mode(False):
            self.tensor = torch.frombuffer(self.word, dtype=torch.int64)


_seed = _Seed()


def key_from(generator: torch.Generator | None) -> Key:
    """None is the CPU's global generator."""
    if generator is None:
        _seed.tensor.random_()
    elif generator.device.type == "cpu":
        _seed.tensor.random_(generator=generator)
    else:
        # Drawing a number would wait for the GPU, but the host knows the generator's place.
        with _MOVING_AN_OFFSET:
            offset = generator.get_offset()
            generator.set_offset(offset + 4)
        # The top bit keeps this noise apart from that of lipv.Generator with the same seed.
        return Key("Q", (generator.initial_seed(), offset | 2**63, 0))
    return Key("Q", (_seed.word[0] % SEEDS, 0, 0))
