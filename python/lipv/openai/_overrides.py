"""The rule that lets any method be changed.

The methods call one another through `self`, as the originals' do. A kernel stands in for a group of
them only while every one of that group is lipv's own.
"""

import torch

POSTERIOR = "q_posterior_mean_variance", "_predict_xstart_from_eps", "_predict_xstart_from_v"
STEP = *POSTERIOR, "p_mean_variance"
DDIM_STEP = *STEP, "_predict_eps_from_xstart"
LOSS = *STEP, "q_sample", "_velocity_from_xstart_and_noise", "_vb_terms_bpd", "_wrap_model"

_OWN: dict[str, dict[str, object]] = {}


def note_own(kind: type) -> None:
    """Takes the methods that this class and its bases have now for lipv's own."""
    _OWN.update({base.__name__: dict(vars(base)) for base in kind.__mro__})


def are_own(diffusion: object, group: tuple[str, ...]) -> bool:
    """Looks at every class, since lipv's own method may go on to a mixin's through super()."""
    if torch.compiler.is_compiling():
        # The compiler notices a later change only to what has been looked up.
        for name in group:
            callable(getattr(diffusion, name, None))
    if any(name in diffusion.__dict__ for name in group):
        return False
    for base in type(diffusion).__mro__[:-1]:
        members = base.__dict__
        for name in group:
            if name in members and members[name] is not _OWN.get(base.__name__, {}).get(name):
                return False
    return True
