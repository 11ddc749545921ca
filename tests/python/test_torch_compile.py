"""The operators, under torch.compile, torch.export and the tracers."""

import sys
import warnings

import lipv
import lipv.torch
import numpy
import pytest
import torch
from conftest import ROOT, run
from test_torch import SCHEDULE, T, inputs
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True, **options})


def every_call(output, x, noise, t):
    guided = {"uncond": output.flip(0), "guidance_scale": 2, "classifier_grad": noise, "clip": 1}
    return [
        lipv.variance(output[:, 2:], 0.2, 0.72, 0.9),
        lipv.learned_variance(x, 0.2, 0.72, 0.9),
        lipv.normal(x.shape, 5, x.dtype, device=x.device),
        SCHEDULE.variance(x, t),
        SCHEDULE.log_variance(x, 10),
        SCHEDULE.add_noise(x, noise, t),
        SCHEDULE.prior_bpd(x),
        SCHEDULE.at(t).alpha_bar,
        SCHEDULE.step(output, x, t, noise=noise, prediction="V prediction", **guided),
        SCHEDULE.step(output.detach(), x.detach(), t, temperature=0, threshold=(0.9, 2)),
        *SCHEDULE._step_with_x0(output, x, t, noise=noise),
        *SCHEDULE.posterior(output, x, t),
        *SCHEDULE.loss(output, x, noise, t, data="pixels"),
        *lipv.torch.losses(SCHEDULE, output, x, noise, t, data="continuous", mask=x > 0),
        lipv.torch.loss(SCHEDULE, output, x.detach(), noise.detach(), T, data="pixels"),
    ]


def with_gradients(function, tensors, t):
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    results = function(*tensors, t)
    return results, torch.autograd.grad(sum(result.sum() for result in results), tensors)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments, options=None):
        if operator.namespace == "lipv":
            self.calls.setdefault(operator, arguments)
        return operator(*arguments, **options or {})


def test_every_operator_passes_opcheck(device):
    # opcheck itself sets this one off.
    warnings.filterwarnings("ignore", "The .grad attribute")
    tensors, t = inputs(device, torch.float64), torch.tensor(T, device=device)
    tensors[1] = tensors[1].contiguous(memory_format=torch.channels_last)
    graph = make_fx(lambda *given: with_gradients(every_call, given[:3], given[3]))(*tensors, t)
    with Recorder() as recorder:
        graph(*tensors, t)
    assert len(recorder.calls) == 15
    for operator, arguments in recorder.calls.items():
        has_gradient = not operator.__name__.startswith(("loss_grad", "normal", "losses_and"))
        names = [argument.name for argument in operator._schema.arguments]
        leaves = [
            value.detach().requires_grad_(has_gradient and name != "mask")
            if torch.is_tensor(value) and value.is_floating_point()
            else value
            for name, value in zip(names, arguments, strict=True)
        ]
        torch.library.opcheck(operator, leaves)


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="PyTorch has no such tag")
def test_only_the_operators_that_run_on_the_host_stay_out_of_cuda_graphs():
    for name, waits in ("at", True), ("variance", True), ("step", False), ("loss", False):
        assert (torch.Tag.cudagraph_unsafe in getattr(torch.ops.lipv, name).default.tags) == waits


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_call_compiles_whole_with_its_gradients(device, dynamic):
    tensors, t = inputs(device, torch.float64), torch.tensor(T, device=device)
    found = with_gradients(compiled(every_call, dynamic=dynamic), tensors, t)
    assert_close(found, with_gradients(every_call, tensors, t), rtol=1e-12, atol=1e-12)


def test_a_training_step_compiles_once(device):
    torch.manual_seed(0)
    network = torch.nn.Conv2d(2, 4, 1).to(device, memory_format=torch.channels_last)
    _, x0, noise = (
        x.contiguous(memory_format=torch.channels_last) for x in inputs(device, size=(8, 8))
    )

    def train(t):
        output = network(SCHEDULE.add_noise(x0, noise, t))
        return lipv.torch.loss(SCHEDULE, output, x0, noise, t, data="pixels").mean()

    fast = compiled(train, backend="inductor")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for t in torch.tensor([T, T[::-1], [10] * 3], device=device):
            found, expected = (torch.autograd.grad(f(t), network.weight) for f in (fast, train))
            assert_close(found, expected)


def test_a_sampling_step_compiles_once_and_advances_its_generator(device):
    _, start, _ = inputs(device)
    generator, twin = lipv.Generator(2**64 - 1, 2), lipv.Generator(2**64 - 1, 2)

    def sample(x, t, generator):
        return SCHEDULE.step(torch.cat([x, -x], 1), x, t, generator=generator, clip=1)

    fast, x, expected = compiled(sample, backend="inductor"), start, start
    with torch._dynamo.config.patch(error_on_recompile=True):
        for t in SCHEDULE.timesteps[-4:]:
            x, expected = fast(x, t, generator), sample(expected, t, twin)
            assert torch.equal(x, expected)
    assert repr(generator) == repr(twin)


def test_an_integer_timestep_and_the_global_generator_compile(device):
    output, x, _ = inputs(device)
    step = compiled(lambda x, t: SCHEDULE.step(output, x, t, out=x), dynamic=True)

    def chain(seed):
        torch.manual_seed(seed)
        state = x.clone()
        for t in 505, 505, 20, 10:
            step(state, t)
        return state

    with torch._dynamo.config.patch(error_on_recompile=True):
        assert torch.equal(chain(1), chain(1)) and (chain(1) != chain(2)).all()


def test_generated_noise_has_its_gradient_when_compiled(device):
    def step(output, x, noise, generator):
        return [SCHEDULE.step(output, x, T, generator=generator, classifier_grad=noise)]

    tensors = inputs(device, torch.float64)
    found, expected = (
        with_gradients(f, tensors, lipv.Generator(1)) for f in (compiled(step), step)
    )
    assert_close(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize(
    "seeded", [lipv.Generator, numpy.random.default_rng, torch.Generator().manual_seed]
)
def test_a_compiled_checkpoint_refuses_a_generator_that_it_cannot_rewind(
    device, seeded, use_reentrant
):
    output, x, _ = inputs(device)
    generator = seeded(4711)

    def step(output):
        return SCHEDULE.step(output, x, T, generator=generator).square()

    def recomputed(output, step=step):
        return checkpoint(step, output, use_reentrant=use_reentrant)

    output.requires_grad_()
    with pytest.raises(lipv.Error, match="checkpointing"):
        compiled(recomputed, fullgraph=False)(output).sum().backward()
    with warnings.catch_warnings(), pytest.raises(lipv.Error, match="checkpointing"):
        # PyTorch itself reads .grad when it resumes after a graph break.
        warnings.filterwarnings("ignore", "The .grad attribute")
        recomputed(output, compiled(step, fullgraph=False)).sum().backward()


@pytest.mark.parametrize("seeded", [numpy.random.default_rng, torch.Generator().manual_seed])
def test_other_generators_work_with_a_graph_break(device, seeded):
    output, x, _ = inputs(device)

    def step(generator):
        return SCHEDULE.step(output * 2, x, T, generator=generator)

    assert torch.equal(compiled(step, fullgraph=False)(seeded(1)), step(seeded(1)))


def test_each_schedule_gets_its_own_result_from_one_compiled_function(device):
    _, x, _ = inputs(device)
    variance = compiled(lambda schedule: schedule.variance(x, 3))
    for steps in 10, 20:
        assert torch.equal(
            variance(lipv.Schedule.cosine(steps)), lipv.Schedule.cosine(steps).variance(x, 3)
        )


def test_copies_of_arrays_outlive_the_call():
    def calls(output):
        output = output * 2
        x, v = output[:, :3], output[:, 3:]
        step = SCHEDULE.step(output[..., ::2], x[..., ::2], [10, 505], noise=v[..., ::2])
        drawn = SCHEDULE.step(output, x, 0), lipv.normal(x.shape, 1)
        return lipv.variance(v, 0.2, 0.72, 0.9), SCHEDULE.variance(v, 10), step, *drawn

    output = lipv.normal((2, 6, 256, 256), 1)
    assert_close(compiled(calls, fullgraph=False)(output), calls(output), rtol=0, atol=0)


def test_schedules_and_generators_may_be_made_inside_with_graph_breaks():
    output, x, _ = inputs("cpu")

    def calls(x):
        schedule = lipv.Schedule([0.1, 0.2, 0.3]).with_zero_terminal_snr().keep([0, 1]).respace(3)
        step = schedule.step(output, x * 2, 1, generator=lipv.Generator(3))
        return step, schedule.at(schedule.timesteps).gap, schedule.at(1), schedule.variance([1], 1)

    assert_close(compiled(calls, fullgraph=False)(x), calls(x), rtol=0, atol=0)


class Sampler(torch.nn.Module):
    def forward(self, output, x, noise, t):
        return SCHEDULE.step(output, x, t, noise=noise, threshold=(0.9, 2)), SCHEDULE.step(
            output, x, t
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "trace",
    [
        lambda module, example: make_fx(module)(*example),
        lambda module, example: torch.export.export(module, example, strict=False).module(),
        lambda module, example: torch.export.export(module, example, strict=True).module(),
        pytest.param(
            lambda module, example: torch.jit.trace(module, example, check_trace=False),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="no torch.jit.trace"),
        ),
    ],
)
def test_a_traced_program_reads_its_inputs_and_draws_afresh(device, trace):
    tensors, t = inputs(device), torch.tensor([505, 10, 20], device=device)
    program = trace(Sampler(), (*(tensor * 0 for tensor in tensors), t * 0))
    given, drawn = program(*tensors, t)
    assert torch.equal(given, Sampler()(*tensors, t)[0])
    assert (drawn != program(*tensors, t)[1]).all()


def test_a_trace_refuses_a_generator_that_it_would_freeze(device):
    output, x, _ = inputs(device)
    with pytest.raises(lipv.Error, match="would repeat"):
        make_fx(lambda x: SCHEDULE.step(output, x, T, generator=lipv.Generator(1)))(x)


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
assert torch.equal(prior, schedule.prior_bpd(example[1]))
print(torch.equal(torch.export.load("sampler.pt2").module()(*example)[0], expected))
"""
    assert run(sys.executable, "-c", code, cwd=tmp_path, PYTHONPATH=ROOT / "python") == "True\n"
