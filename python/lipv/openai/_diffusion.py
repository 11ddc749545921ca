"""The diffusion object, for a whole chain and for a respaced one."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .. import Schedule
from ._loops import Loops
from ._losses import Losses
from ._overrides import note_own
from ._reverse import Guide, Model, Results


class GaussianDiffusion(Loops, Losses):
    """A whole chain of betas, and how a network's output is read and trained."""

    def __init__(
        self,
        *,
        betas: ArrayLike,
        model_mean_type: Enum,
        model_var_type: Enum,
        loss_type: Enum,
        rescale_timesteps: bool = False,
    ) -> None:
        super().__init__(betas)
        self.model_mean_type, self.model_var_type = model_mean_type, model_var_type
        self.loss_type, self.rescale_timesteps = loss_type, rescale_timesteps


class SpacedDiffusion(GaussianDiffusion):
    """The chain through `use_timesteps` alone. The model gets `timestep_map[t]` for the index t."""

    def __init__(self, use_timesteps: Iterable[int], *, betas: ArrayLike, **settings: Any) -> None:
        training = Schedule(betas)
        self.use_timesteps = set(use_timesteps)
        self.original_num_steps = len(training)
        kept = training.keep(self.use_timesteps)
        self.timestep_map: list[int] = kept.timesteps[::-1].tolist()
        # Scripts may edit the map. This copy tells when the one on the devices is out of date.
        self._uploaded_map = list(self.timestep_map)
        super().__init__(betas=kept.at(numpy.array(self.timestep_map)).beta, **settings)

    def p_mean_variance(self, model: Model, *args: Any, **kwargs: Any) -> Results:
        return super().p_mean_variance(self._wrap_model(model), *args, **kwargs)

    def training_losses(self, model: Model, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return super().training_losses(self._wrap_model(model), *args, **kwargs)

    def condition_mean(self, cond_fn: Guide, *args: Any, **kwargs: Any) -> Tensor:
        return super().condition_mean(self._wrap_model(cond_fn), *args, **kwargs)

    def condition_score(self, cond_fn: Guide, *args: Any, **kwargs: Any) -> Results:
        return super().condition_score(self._wrap_model(cond_fn), *args, **kwargs)

    def _as_called(self, model: Model) -> Model:
        return self._wrap_model(model)

    def _wrap_model(self, model: Model) -> Model:
        """A model that takes indices into the chain."""
        # PyTorch 2.5 cannot compile isinstance on a lambda.
        return model if model.__class__ is _WrappedModel else _WrappedModel(model, self)

    def _scale_timesteps(self, t: Tensor) -> Tensor:
        """Rescaling comes after the look-up in timestep_map."""
        return t

    def _training_timesteps(self, t: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and self._uploaded_map != self.timestep_map:
            self._uploaded_map, self._uploaded = list(self.timestep_map), {}
        timesteps = self._look_up("timestep_map", self.timestep_map, t, t.dtype)
        if self.rescale_timesteps:
            return timesteps.float() * (1000 / self.original_num_steps)
        return timesteps


class _WrappedModel:
    def __init__(self, model: Model, diffusion: SpacedDiffusion) -> None:
        self.model, self.diffusion = model, diffusion

    def __call__(self, x: Tensor, ts: Tensor, **kwargs: Any) -> Any:
        return self.model(x, self.diffusion._training_timesteps(ts), **kwargs)


note_own(SpacedDiffusion)
