"""A saved state notices changed arguments of the user's own functions."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
import torch

import streamdata as sd
from tests.trainers.loaders import SHUFFLED, epochs, ids, loader_of, resumed


def louder(chunk, _, gain=1):
    return chunk | {"x": chunk["x"] * gain}


def closure(gain):
    return lambda chunk, generator: louder(chunk, generator, gain)


def default(gain):
    return lambda chunk, generator, gain=gain: louder(chunk, generator, gain)


@dataclasses.dataclass
class Louder:
    gain: float
    calls: int = dataclasses.field(default=0, init=False)

    def __call__(self, chunk, generator):
        self.calls += 1
        return louder(chunk, generator, self.gain)

    def method(self, chunk, generator):
        return self(chunk, generator)


class Module(torch.nn.Module):
    def __init__(self, decibels):
        super().__init__()
        self.gain = 10 ** (decibels / 20)

    def forward(self, chunk, generator):
        return louder(chunk, generator, self.gain)


FUNCTIONS = {
    "partial": lambda gain: functools.partial(louder, gain=gain),
    "array": lambda gain: functools.partial(louder, gain=np.full(5, gain)),
    "closure": closure,
    "default": default,
    "object": Louder,
    "method": lambda gain: Louder(gain).method,
    "module": Module,
    "nested": lambda gain: functools.partial(lambda f, *given: f(*given), Louder(gain)),
}


@pytest.mark.parametrize("make", FUNCTIONS.values(), ids=FUNCTIONS)
def test_other_arguments_are_refused_and_the_same_are_not(numbers, make):
    def loader_with(gain):
        return loader_of(numbers, SHUFFLED.replace(transforms=[make(gain)]))

    loader = loader_with(2)
    assert ids(itertools.islice(loader, 2))
    assert ids(resumed(loader_with(2), loader)) == epochs(numbers, 0)[2:]
    with pytest.raises(sd.errors.ConfigError, match=r"other arguments.*transforms\[0\]"):
        resumed(loader_with(3), loader)
    state = loader.state_dict()
    del state["arguments"]
    (changed := loader_with(3)).load_state_dict(state)
    assert len(ids(changed)) == 10


def test_the_arguments_of_a_target_function_count(numbers):
    def loader_with(shift):
        targets = {"from": "x", "function": lambda values, _: values + shift}
        return loader_of(numbers, SHUFFLED.replace(targets=targets))

    with pytest.raises(sd.errors.ConfigError, match="shift was 1 and is 2"):
        resumed(loader_with(2), loader_with(1))
