"""Every call under torch.compile."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor

import lipv
import lipv.torch
import numpy
import pytest
import torch
from test_torch import SCHEDULE, T, inputs
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*get_attr")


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


def test_the_loss_keeps_its_operators_which_pass_opcheck(device):
    # opcheck itself sets this one off.
    warnings.filterwarnings("ignore", "The .grad attribute")
    tensors, t = inputs(device, torch.float64), torch.tensor(T, device=device)
    tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
    recorder = Recorder()

    def recording(graph, _):
        def run_graph(*arguments):
            with recorder:
                return graph(*arguments)

        return make_boxed_func(run_graph)

    with_gradients(compiled(every_call, backend=aot_autograd(fw_compiler=recording)), tensors, t)
    names = {operator.__name__.partition(".")[0] for operator in recorder.calls}
    assert names == {"noise", "loss", "losses", "losses_and_grad", "loss_grad", "loss_grads"}
    for operator, arguments in recorder.calls.items():
        has_gradient = operator.__name__.startswith(("loss.", "losses."))
        leaves = [
            value.detach().requires_grad_(has_gradient and place < 3)
            if torch.is_tensor(value)
            else value
            for place, value in enumerate(arguments)
        ]
        torch.library.opcheck(operator, leaves, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_call_compiles_whole_with_its_gradients(device, dynamic):
    tensors, t = inputs(device, torch.float64), torch.tensor(T, device=device)
    found = with_gradients(compiled(every_call, dynamic=dynamic), tensors, t)
    assert_close(found, with_gradients(every_call, tensors, t), rtol=1e-9, atol=1e-9)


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
            assert_close(x, expected)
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

    assert_close(compiled(step, fullgraph=False)(seeded(1)), step(seeded(1)))


def test_a_schedule_and_a_generator_for_each_request_need_no_compiling_and_are_freed():
    output, x, _ = inputs("cpu")

    def step(schedule, generator):
        return schedule.step(output, x, 999, generator=generator)

    def chains():
        gc.collect()
        return sum(type(each) is type(SCHEDULE._chain) for each in gc.get_objects())

    fast, counts = compiled(step), []
    for steps in range(2, 40):
        schedule = lipv.Schedule.linear(1000).respace(steps)
        assert_close(fast(schedule, lipv.Generator(steps)), step(schedule, lipv.Generator(steps)))
        counts += [chains()] if steps in (9, 39) else []
    assert counts[0] == counts[1]


def test_two_schedules_in_one_graph_keep_their_own_tables(device, monkeypatch):
    monkeypatch.setattr(type(SCHEDULE._chain), "to_tensor", None)
    x, schedules = inputs(device)[1], [lipv.Schedule.cosine(20), lipv.Schedule.linear(20)]

    def both(x):
        return [schedule.variance(x, 3) for schedule in schedules]

    assert_close(compiled(both)(x), both(x))


def test_factors_as_tensors_change_without_compiling(device):
    output, x, noise = inputs(device)

    def step(temperature, scale):
        options = {"temperature": temperature, "guidance_scale": scale, "uncond": -output}
        return SCHEDULE.step(output, x, 505, noise=noise, **options)

    fast = compiled(step)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for value in 0.0, 0.5, 3.0:
            found = fast(torch.tensor(value), torch.full((3,), value + 1, device=device))
            assert_close(found, step(value, value + 1))


def test_a_whole_chain_compiles_with_its_history(device):
    x, schedule = inputs(device)[1], SCHEDULE.respace(4)

    def sample(x):
        return schedule.sample(
            lambda x, t: torch.cat([x.sin(), x], 1), x, sampler="multistep", clip=1
        )

    assert_close(compiled(sample)(x), sample(x))


def test_a_compiled_generator_never_repeats_across_threads_or_under_inference_mode():
    x, shared, alone = torch.zeros(1, 1, 20_000), lipv.Generator(1), lipv.Generator(1)

    def step(generator):
        return SCHEDULE.step(x, x, 505, generator=generator, variance="fixed_small")[0, 0, 0]

    fast = compiled(step)

    def draw(_):
        with torch.inference_mode():
            return fast(shared).item()

    with ThreadPoolExecutor(3) as pool:
        drawn = [draw(0), *pool.map(draw, range(99))]
    assert_close(sorted(drawn), sorted(step(alone).item() for _ in drawn))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("t", [T, 505])
def test_forward_mode_compiles(device, monkeypatch, t):
    monkeypatch.setattr(SCHEDULE._chain, "tensor", None)
    output, x, noise = inputs(device, torch.float64)

    def slopes(x):
        def calls(x):
            loss = lipv.torch.loss(SCHEDULE, output, x, noise, T, data="pixels", clip=0.1)
            return SCHEDULE.step(output, x, t, noise=noise), loss

        return torch.func.jvp(calls, (x,), (torch.ones_like(x),))[1]

    assert all(slope.any() for slope in slopes(x))
    assert_close(compiled(slopes)(x), slopes(x))


def test_a_refusal_is_still_lipv_s_own_error(device):
    output, x, _ = inputs(device)
    for call in (
        lambda x: SCHEDULE.step(output, x, 10, prediction="eps"),
        lambda x: SCHEDULE.step(output, x[1:], 10),
    ):
        with warnings.catch_warnings(), pytest.raises(lipv.Error, match="prediction|shape"):
            warnings.simplefilter("ignore")
            compiled(call, fullgraph=False)(x)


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

    assert_close(compiled(calls, fullgraph=False)(x), calls(x))


@pytest.fixture
def with_inner_tensors():
    """PyTorch itself reads the .grad of an input that is not a leaf."""
    warnings.filterwarnings("ignore", "The .grad attribute")


def multistep(output, x, t, history):
    return SCHEDULE.step(output, x, t, sampler="multistep", history=history)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("make", [lipv.History, compiled(lambda x: (x + 1, lipv.History()))])
@pytest.mark.usefixtures("with_inner_tensors")
def test_a_compiled_step_in_a_checkpoint_refuses_a_history_from_outside(
    device, use_reentrant, make
):
    output, x, _ = inputs(device)
    step, history = compiled(multistep), make() if make is lipv.History else make(x)[1]
    output.requires_grad_()
    for t in 40, 30:
        step(output, x, torch.tensor(t), history)
    result = checkpoint(step, output, x, torch.tensor(20), history, use_reentrant=use_reentrant)
    with pytest.raises(lipv.Error, match="History.*checkpointing"):
        result.square().sum().backward()


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.usefixtures("with_inner_tensors")
def test_a_history_that_is_made_inside_a_checkpoint_compiles(device, use_reentrant):
    output, x, _ = inputs(device, torch.float64)

    def chain(output, step=multistep):
        history, timesteps = lipv.History(), torch.tensor([30, 20])
        return step(output, step(output, x, timesteps[0], history), timesteps[1], history).square()

    def recomputed(function):
        return lambda output: checkpoint(function, output, use_reentrant=use_reentrant)

    def gradient(function):
        function(leaf := output.clone().requires_grad_()).sum().backward()
        return leaf.grad

    for function in (
        recomputed(compiled(chain)),
        recomputed(lambda output: chain(output, compiled(multistep))),
        compiled(recomputed(chain)),
    ):
        assert_close(gradient(function), gradient(chain))
