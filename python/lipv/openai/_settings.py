"""OpenAI's enumerations, and the options of lipv that they stand for."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from .._options import choice

Meaning = TypeVar("Meaning")


class ModelMeanType(Enum):
    """What the network predicts. `PREVIOUS_X` is refused."""

    PREVIOUS_X = auto()
    START_X = auto()
    EPSILON = auto()


class ModelVarType(Enum):
    """Where a step's variance comes from. `LEARNED`, a free log-variance, is refused."""

    LEARNED = auto()
    FIXED_SMALL = auto()
    FIXED_LARGE = auto()
    LEARNED_RANGE = auto()


class LossType(Enum):
    """The hybrid loss (`MSE`) or the bound (`KL`). A rescaled one grows with the chain's length."""

    MSE = auto()
    RESCALED_MSE = auto()
    KL = auto()
    RESCALED_KL = auto()

    def is_vb(self) -> bool:
        return LOSSES[self.name.lower()].objective == "vlb"


class Loss(NamedTuple):
    objective: str
    vb_weight_per_step: float | None
    """Times the chain's length, this is the factor of vb. None stands for a factor of 1."""


PREDICTIONS = {"epsilon": "epsilon", "start_x": "sample"}
VARIANCES = {name: name for name in ("learned_range", "fixed_small", "fixed_large")}
LOSSES = {
    "mse": Loss("hybrid", None),
    "rescaled_mse": Loss("hybrid", 1 / 1000),
    "kl": Loss("vlb", None),
    "rescaled_kl": Loss("vlb", 1.0),
}


def meaning(argument: str, value: Enum | str, meanings: Mapping[str, Meaning]) -> Meaning:
    """Goes by name, so that the members of a codebase's own enumerations serve too."""
    name = value.name if isinstance(value, Enum) else str(value)
    return meanings[choice(argument, name, meanings)]
