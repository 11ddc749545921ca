"""The rule that lets any method be changed.

The methods call one another through `self`, as the originals' do. A kernel stands in for a group of
them only while every one of that group is lipv's own.
"""

import torch

POSTERIOR = {"q_posterior_mean_variance", "_predict_xstart_from_eps", "_predict_xstart_from_v"}
STEP = POSTERIOR | {"p_mean_variance"}
DDIM_STEP = STEP | {"_predict_eps_from_xstart"}
LOSS = STEP | {"q_sample", "_velocity_from_xstart_and_noise", "_vb_terms_bpd", "_wrap_model"}


def are_own(diffusion: object, group: set[str]) -> bool:
    """Looks at every class, since lipv's own method may go on to a mixin's through super()."""
    # A compiler fuses the methods itself, and then notices a later change to any that it ran.
    if torch.compiler.is_compiling() or not group.isdisjoint(diffusion.__dict__):
        return False
    for holder in type(diffusion).__mro__[:-1]:
        members = holder.__dict__
        for name in group.intersection(members):
            function = members[name]
            # A wrapper may copy a function's name and module, but not its globals.
            package = getattr(function, "__globals__", {}).get("__package__")
            if package != __package__ or function.__name__ != name:
                return False
    return True
