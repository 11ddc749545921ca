"""OpenAI's enumerations, and the options of lipv that they stand for."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import TypeVar

from .._options import choice

Meaning = TypeVar("Meaning")


class ModelMeanType(Enum):
    """What the network predicts. `VELOCITY` is Hunyuan-DiT's, and lipv's "v_prediction"."""

    PREVIOUS_X = auto()
    START_X = auto()
    EPSILON = auto()
    VELOCITY = auto()


class ModelVarType(Enum):
    """Where a step's variance comes from. With `LEARNED` the network gives its logarithm."""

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
        return self in (LossType.KL, LossType.RESCALED_KL)


PREDICTIONS = dict(epsilon="epsilon", start_x="sample", velocity="v_prediction", previous_x="mean")
VARIANCES = {member.name.lower(): member.name.lower() for member in ModelVarType}
LOSSES = {member.name.lower(): member.name.lower() for member in LossType}


def meaning(argument: str, value: Enum | str, meanings: Mapping[str, Meaning]) -> Meaning:
    """Goes by name, so that the members of a codebase's own enumerations serve too."""
    name = value._name_.lower() if isinstance(value, Enum) else str(value)
    return meanings[name if name in meanings else choice(argument, name, meanings)]
