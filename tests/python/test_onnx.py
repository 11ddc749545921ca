"""Exports by both of PyTorch's exporters, run in ONNX Runtime on other inputs and timesteps."""

import lipv
import lipv.torch
import onnxruntime
import pytest
import torch
from test_torch import SCHEDULE, inputs
from torch.testing import assert_close


class Calls(torch.nn.Module):
    def forward(self, output, x, noise, t, temperature):
        options = {"noise": noise, "temperature": temperature}
        return (
            SCHEDULE.step(output, x, t, threshold=(0.9, 9), **options),
            SCHEDULE.step(output, x, t[0], sampler="ddim", eta=0.5, clip=1, **options),
            SCHEDULE.step(output, x, 505, uncond=-output, guidance_scale=2, **options),
            SCHEDULE.variance(x, t),
            lipv.variance(x, 0.2, 0.72, 0.9),
            *SCHEDULE.loss(output, x, noise, t, data="pixels")[:3],
            SCHEDULE.step(output, x, 505),
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_export_reads_its_inputs_and_draws_afresh(tmp_path, dynamo):
    names, path = ["output", "x", "noise", "t", "temperature"], tmp_path / "calls.onnx"
    example = *inputs("cpu"), torch.tensor([20, 20, 20]), torch.tensor(1.0)
    if dynamo:
        sizes = {"dynamic_shapes": [{3: "width"}] * 3 + [None] * 2, "verbose": False}
    else:
        sizes = {"dynamic_axes": {name: {3: "width"} for name in names[:3]}}
    torch.onnx.export(Calls().eval(), example, path, input_names=names, dynamo=dynamo, **sizes)

    session = onnxruntime.InferenceSession(path)
    others = *inputs("cpu", size=(3, 9)), torch.tensor([505, 0, 10]), torch.tensor(0.5)
    feed = {name: value.numpy() for name, value in zip(names, others, strict=True)}
    *found, drawn = map(torch.from_numpy, session.run(None, feed))
    assert_close(found, list(Calls()(*others)[:-1]))
    assert (drawn.numpy() != session.run(None, feed)[-1]).all()
