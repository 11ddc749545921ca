"""Programs that torch.export and the tracers record."""

import sys

import lipv
import lipv.torch
import pytest
import torch
from conftest import ROOT, run
from test_torch import SCHEDULE, T, inputs
from test_torch_compile import compiled, fresh_compiler, pytestmark  # noqa: F401
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

TRACERS = [
    lambda module, example: make_fx(module)(*example),
    lambda module, example: torch.export.export(module, example, strict=False).module(),
    lambda module, example: torch.export.export(module, example, strict=True).module(),
    pytest.param(
        lambda module, example: torch.jit.trace(module, example, check_trace=False),
        marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="no torch.jit.trace"),
    ),
]


class Sampler(torch.nn.Module):
    def forward(self, output, x, noise, t):
        return SCHEDULE.step(output, x, t, noise=noise, threshold=(0.9, 2)), SCHEDULE.step(
            output, x, t
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("trace", TRACERS)
def test_a_traced_program_reads_its_inputs_and_draws_afresh(device, trace):
    tensors, t = inputs(device), torch.tensor([505, 10, 20], device=device)
    program = trace(Sampler(), (*(tensor * 0 for tensor in tensors), t * 0))
    given, drawn = program(*tensors, t)
    assert_close(given, Sampler()(*tensors, t)[0])
    assert (drawn != program(*tensors, t)[1]).all()


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("trace", TRACERS)
def test_a_trace_never_freezes_noise_or_a_history(device, trace):
    output, x, _ = inputs(device)
    generator, history = lipv.Generator(1), lipv.History()
    for function in [
        lambda x: SCHEDULE.step(output, x, T, generator=generator),
        lambda x: x + lipv.normal(x.shape, generator, device=device),
        lambda x: x + torch.from_numpy(lipv.normal((3, 2, 3, 5), generator)).to(device),
        lambda x: SCHEDULE.step(output, x, T, sampler="multistep", history=history),
    ]:
        # A strict export reports a refusal in an error of its own.
        with pytest.raises((lipv.Error, torch._dynamo.exc.TorchDynamoException)):
            trace(Calling(function), (x,))


def test_another_process_loads_an_export_and_compiles_after_a_bare_import(tmp_path):
    example = *inputs("cpu"), torch.tensor(T)
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(Sampler(), example, dynamic_shapes=[batch] * 4)
    torch.export.save(program, tmp_path / "sampler.pt2")
    smaller = [tensor[1:] for tensor in example]
    torch.save((smaller, Sampler()(*smaller)[0]), tmp_path / "case.pt")
    code = """
import torch, lipv
example, expected = torch.load("case.pt", weights_only=True)
schedule = lipv.Schedule.cosine(9)
prior = torch.compile(schedule.prior_bpd, backend="eager", fullgraph=True)(example[1])
assert torch.allclose(prior, schedule.prior_bpd(example[1]))
print(torch.allclose(torch.export.load("sampler.pt2").module()(*example)[0], expected, atol=1e-6))
"""
    assert run(sys.executable, "-c", code, cwd=tmp_path, PYTHONPATH=ROOT / "python") == "True\n"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("trace", TRACERS)
@pytest.mark.parametrize("options", [{"sampler": " DDIM"}, {"temperature": 0}])
def test_a_step_that_adds_no_noise_is_traced_whatever_its_generator(device, trace, options):
    (output, x, _), generator = inputs(device), lipv.Generator(1)
    module = Calling(lambda x: SCHEDULE.step(output, x, T, generator=generator, **options))
    assert_close(trace(module, (x * 0,))(x), module(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("trace", [*TRACERS, lambda module, _: compiled(module)])
def test_the_global_generator_may_be_named(device, trace):
    output, x, _ = inputs(device)
    named = torch.cuda.default_generators[x.device.index] if x.is_cuda else torch.default_generator

    def draws(generator):
        def calls(x):
            step = SCHEDULE.step(output, x, 505, generator=generator)
            return step, x + lipv.normal(x.shape, named, device=device)

        program = trace(Calling(calls), (x,))
        torch.manual_seed(1)
        return torch.stack([torch.stack(program(x)) for _ in range(2)])

    assert torch.equal(found := draws(named), draws(None)) and torch.ne(*found).all()
