"""Fetches google/ddpm-cifar10-32, and writes its network to the given ONNX file."""

import sys

import diffusers
import torch


class Network(torch.nn.Module):
    """Takes a batch of x and one training timestep, and returns the predicted noise."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = diffusers.UNet2DModel.from_pretrained("google/ddpm-cifar10-32")

    def forward(self, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        return self.unet(x, t).sample


if __name__ == "__main__":
    torch.onnx.export(
        Network().eval(),
        (torch.zeros(2, 3, 32, 32), torch.tensor([0])),
        sys.argv[1],
        input_names=["x", "t"],
        output_names=["noise"],
        dynamic_shapes=[{0: "batch"}, None],
        external_data=False,
        verbose=False,
    )
