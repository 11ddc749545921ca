"""The plain formulas: they equal the kernel, and serve every tensor that it cannot take."""

import contextlib
import random

import lipv
import lipv.torch
import pytest
import torch
from test_torch import SCHEDULE, T, everything, inputs
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

LINEAR = lipv.Schedule.linear(1000)
SCHEDULES = [
    schedule.fit([0, 999], [1e-4, 0.3])
    for schedule in (SCHEDULE, LINEAR, LINEAR.keep([7]), LINEAR.with_zero_terminal_snr().respace(5))
]


class Watching(TorchFunctionMode):
    """Changes nothing, but no call is plain while it is active."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        return function(*arguments, **options or {})


def random_calls(seed, device):
    """A function that makes every call with one choice of all the options."""
    r, source = random.Random(seed), torch.Generator().manual_seed(seed)
    schedule = r.choice(SCHEDULES)
    has_signal = schedule.at(schedule.timesteps[0]).alpha_bar > 0
    batch, last = r.choice([(3,), (1,), (2, 3)]), r.random() < 0.3
    variance = r.choice(["learned_range"] * 3 + ["fixed_small", "fixed_large", "fitted"])

    def values(width=1):
        shape = (4, 2 * width) if last else (2 * width, 4)
        return torch.randn(*batch, *shape, generator=source, dtype=torch.float64).to(device)

    def maybe(value, otherwise=None):
        return r.choice([value, otherwise])

    width = 2 if variance == "learned_range" else 1
    output, x, noise, x0 = values(width), values(), values(), (values() / 2).clamp(-1, 1)
    kept = schedule.timesteps.tolist()
    places = torch.tensor([r.choice([0, -1, r.randrange(len(kept))]) for _ in range(6)])
    places = places[: batch[0] * batch[-1] if len(batch) > 1 else batch[0]].reshape(batch)
    places = places if len(batch) > 1 else r.choice([places, places[0]])
    t, above = (torch.tensor(kept)[(places - up) % len(kept)] for up in (0, 1))
    t = r.choice([t, t.tolist()])

    predictions = ["sample", "v_prediction", "epsilon"][: 2 + has_signal]
    network = {"prediction": r.choice(predictions), "variance": variance, "channels_last": last}
    limit = r.choice([{}, {"clip": 1}, {"threshold": (r.choice([0.3, 0.95, 1]), r.choice([1, 9]))}])
    guided = {**network, **limit, "classifier_grad": maybe(values()) if has_signal else None}
    guided |= maybe({"uncond": values(width), "guidance_scale": r.choice([0, 3])}, {})
    sampler = r.choice(["ddpm", "ddim", "multistep"])
    eta = 0 if sampler == "ddpm" else r.choice([0, 0.5, 1, 3])
    stepping = {**guided, "sampler": sampler, "eta": eta, "temperature": r.choice([1, 0.5, 0])}
    is_given = r.random() < 0.5
    training = {**network, "clip": maybe(1), "mask": maybe(values().relu())}
    training |= r.choice([{}, {"vb_weight": 0}, {"vb_weight": 0.5}, {"objective": "vlb"}])
    training["data"] = r.choice(["pixels", "continuous", "unchecked_pixels"])

    def calls():
        options = {"noise": noise} if is_given else {"generator": lipv.Generator(seed, 2)}
        options |= {**stepping, "history": lipv.History()}
        leaves = [each.clone().requires_grad_() for each in (output, x0, noise)]
        terms = lipv.torch.losses(schedule, *leaves, t, **training)
        return [
            schedule.step(-output, x, above, **options),
            *schedule._step_with_x0(output, x, t, **options),
            *schedule.posterior(output, x, t, **guided),
            *schedule.loss(output, x0, noise, t, **training),
            *torch.autograd.grad(sum(terms).sum(), leaves, materialize_grads=True),
            schedule.variance(x, t),
            schedule.log_variance(x, t),
            schedule.add_noise(x0, noise, t),
            schedule.prior_bpd(x0),
            lipv.variance(x, 0.2, 0.72, 0.9),
            lipv.learned_variance(x, 0.2, 0.72, 0.9),
        ]

    return calls


def test_the_formulas_equal_the_kernel_over_every_option(device):
    for seed in range(200):
        calls = random_calls(seed, device)
        with Watching():
            found = calls()
        assert_close(found, calls(), rtol=1e-9, atol=1e-11, msg=lambda m, s=seed: f"seed {s}: {m}")


@pytest.mark.parametrize("data", ["pixels", "continuous"])
def test_the_bound_keeps_its_digits_in_single_precision(device, data):
    t = torch.arange(0, 1000, 37)
    x0, noise, v = (lipv.normal((len(t), 1, 50), seed, device=device) / 4 for seed in range(3))
    tensors = torch.cat([noise + 1e-6 * x0, v], 1), x0, noise
    exact = LINEAR.loss(*(each.double() for each in tensors), t, data=data)
    with Watching():
        found = LINEAR.loss(*tensors, t, data=data)
    assert_close(found.vb.double(), exact.vb, rtol=1e-6, atol=0)
    assert_close(found.grad[1:, 1].double(), exact.grad[1:, 1], rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_results_have_the_kernel_s_types_and_memory_format(device, dtype, order):
    tensors = [each.contiguous(memory_format=order) for each in inputs(device, dtype)]
    with Watching():
        found = everything(*tensors)
    assert_close(found, everything(*tensors), check_stride=True)


def test_a_timestep_outside_the_chain_is_refused_or_gives_nan(device):
    output, x, noise = inputs(device)
    without_signal = SCHEDULES[-1]
    with Watching():
        for t in 1, -1, 1000, [0, 10, 2**40], [-1, 0, 0]:
            with pytest.raises(lipv.Error, match="not among"):
                SCHEDULE.step(output, x, t)
        with pytest.raises(lipv.Error, match="zero SNR"):
            without_signal.step(output, x, [0, 0, 999])
        assert without_signal.step(output, x, torch.tensor(999), clip=1).isnan().all()
        for t in [10, 1, -1], [10, 1000, 2**40], [10, 10.5, float("nan")]:
            t = torch.tensor(t)
            results = [
                SCHEDULE.step(output, x, t, generator=lipv.Generator(1), sampler="ddim", eta=1),
                *SCHEDULE.posterior(output, x, t, prediction="sample", clip=1),
                *SCHEDULE.loss(output, x, noise, t, data="pixels")[:3],
            ]
            assert all(each[0].isfinite().all() and each[1:].isnan().all() for each in results)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, Watching])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temperature": -1}, "temperature"),
        ({"guidance_scale": 2}, "uncond"),
        ({"guidance_scale": torch.ones(3)}, "uncond"),
        ({"temperature": torch.ones(2)}, r"temperature has shape \(2,\)"),
        ({"threshold": (95, 2)}, "quantile"),
        ({"threshold": (0.9, 2), "clip": 1}, "both clip"),
        ({"variance": "fitted"}, "no fit|v channels"),
        ({"eta": 1}, "paper's sampler"),
        ({"sampler": "ddim", "eta": float("nan")}, "eta is nan"),
    ],
)
def test_both_paths_refuse_bad_options(device, mode, options, words):
    output, x, _ = inputs(device)
    with mode(), pytest.raises(lipv.Error, match=words):
        SCHEDULE.step(output, x, 10, **options)


def test_temperature_and_guidance_for_each_sample(device):
    output, x, _ = inputs(device)

    def step(temperature, scale):
        options = {"temperature": temperature, "guidance_scale": scale, "uncond": -output}
        return SCHEDULE.step(output, x, 505, generator=lipv.Generator(1), **options)

    values = [0.0, 0.5, 2.0]
    expected = torch.stack([step(value, value + 1)[i] for i, value in enumerate(values)])
    for given in torch.tensor(values, device=device), torch.tensor(values).reshape(3, 1, 1, 1):
        assert_close(step(given, given + 1), expected)
    assert_close(step(values, [1, 1.5, 3]), expected)
    assert_close(step(torch.tensor(0.5, device=device), torch.tensor([1.5]))[1], expected[1])
    with pytest.raises(lipv.Error, match="temperature is -0.5"):
        step(-torch.tensor(values), 1)


def differentiable(output, x, noise, t=T):
    return (
        SCHEDULE.step(output, x, t, noise=noise, threshold=(0.9, 2)),
        SCHEDULE.variance(x, t),
        lipv.variance(x, 0.2, 0.72, 0.9),
        lipv.torch.loss(SCHEDULE, output, x, noise, t, data="pixels", objective="vlb"),
    )


def test_vmap_over_tensors_and_timesteps(device):
    tensors = [*inputs(device), torch.tensor(T, device=device)]
    pairs = [torch.stack([each, each.flip(0)]) for each in tensors]
    for first, both in zip(
        differentiable(*tensors), torch.func.vmap(differentiable)(*pairs), strict=True
    ):
        assert_close(both, torch.stack([first, first.flip(0)]))


def test_vmap_gives_each_item_its_own_noise_or_refuses(device):
    output, x, _ = inputs(device)

    def twice(generator, randomness):
        def step(x):
            return SCHEDULE.step(output, x, 505, generator=generator)

        return torch.func.vmap(step, randomness=randomness)(torch.stack([x, x]))

    assert torch.ne(*twice(None, "different")).all()
    assert_close(
        twice(lipv.Generator(1), "same")[1],
        SCHEDULE.step(output, x, 505, generator=lipv.Generator(1)),
    )
    with pytest.raises(lipv.Error, match="vmap"):
        twice(lipv.Generator(1), "different")


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_every_way_to_a_derivative_agrees(device):
    output, x, noise = inputs(device, torch.float64, (2,))

    def calls(output):
        drawn = SCHEDULE.step(output, x, T, generator=lipv.Generator(1))
        return torch.stack([each.sum() for each in (drawn, *differentiable(output, x, noise))])

    jacobian, direction = torch.autograd.functional.jacobian(calls, output), output.flip(0)
    slopes = (jacobian * direction).flatten(1).sum(1)
    assert_close(torch.func.jacrev(calls)(output), jacobian)
    assert_close(torch.func.grad(lambda y: calls(y).sum())(output), jacobian.sum(0))
    assert_close(torch.func.jvp(calls, (output,), (direction,))[1], slopes)
    with forward_ad.dual_level():
        dual = calls(forward_ad.make_dual(output, direction))
        assert_close(forward_ad.unpack_dual(dual).tangent, slopes)


class Tagged(torch.Tensor):
    pass


def test_a_subclass_keeps_its_type(device):
    tensors = inputs(device)
    found = everything(*(each.as_subclass(Tagged) for each in tensors))
    assert {type(each) for each in found} == {Tagged}
    assert_close([each.as_subclass(torch.Tensor) for each in found], everything(*tensors))


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: FlopCounterMode(display=False)])
def test_modes_change_no_value(device, mode):
    with mode(), Watching():
        found = everything(*inputs(device))
    assert_close(found, everything(*inputs(device)))


def test_meta_and_fake_tensors_give_shapes_and_types():
    expected = [(each.shape, each.dtype) for each in everything(*inputs("cpu"))]
    found = [everything(*inputs("meta"))]
    with FakeTensorMode():
        found.append(everything(*inputs("cpu")))
    assert all([(each.shape, each.dtype) for each in results] == expected for results in found)


class NoDoubles(TorchDispatchMode):
    """The meta device under this mode stands in for Apple's GPUs."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        assert not (torch.is_tensor(result) and result.is_meta and result.dtype == torch.float64)
        return result


def test_floats_need_no_doubles_on_their_device():
    with NoDoubles():
        for t in 10, T, torch.tensor(T, device="meta"):
            assert len(everything(*inputs("meta"), t)) == 15


def step_on_one_rank(rank, folder):
    from torch.distributed._functional_collectives import all_reduce
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    distributed = torch.distributed
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    tensors, t = [torch.cat([each, -each[:1]]) for each in inputs("cpu")], torch.tensor([*T, 20])
    mesh = init_device_mesh("cpu", (2,))

    def calls(output, x, noise, t):
        output = output.detach().requires_grad_()
        loss = lipv.torch.loss(SCHEDULE, output, x, noise, t, data="pixels")
        drawn = SCHEDULE.step(output, x, t, generator=lipv.Generator(1), clip=1)
        return loss, drawn, *torch.autograd.grad(loss.sum(), output)

    shards = [distribute_tensor(each, mesh, [Shard(0)]) for each in (*tensors, t)]
    for given in shards, [*shards[:3], t], [shards[0], *tensors[1:], t]:
        assert_close([each.full_tensor() for each in calls(*given)], list(calls(*tensors, t)))
    pending = all_reduce(tensors[1] / 2, "sum", distributed.group.WORLD)
    assert_close(SCHEDULE.variance(pending, t), SCHEDULE.variance(tensors[1], t))
    distributed.destroy_process_group()


def test_distributed_tensors_in_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(step_on_one_rank, (tmp_path,), nprocs=2)


MODES = [Watching, forward_ad.dual_level, lambda: FlopCounterMode(display=False)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_mode_over_one_pass_of_a_checkpoint_changes_no_noise(device, mode, is_named):
    output, x, _ = inputs(device, torch.float64)
    named = torch.cuda.default_generators[x.device.index] if x.is_cuda else torch.default_generator

    def gradient(first=contextlib.nullcontext, second=contextlib.nullcontext):
        def step(output):
            return SCHEDULE.step(output, x, T, generator=named if is_named else None).square()

        torch.manual_seed(1)
        with first():
            result = checkpoint(step, leaf := output.clone().requires_grad_(), use_reentrant=True)
        with second():
            result.sum().backward()
        return result, leaf.grad

    assert_close(gradient(first=mode), gradient())
    assert_close(gradient(second=mode), gradient())


@pytest.mark.parametrize("limit", [1e300, float("inf"), 3.5e38, 3e38])
def test_limits_beyond_single_precision(device, limit):
    output, x, noise = inputs(device)

    def calls():
        return [
            SCHEDULE.step(output, 9 * x, T, noise=noise, clip=limit),
            SCHEDULE.step(output, 9 * x, T, noise=noise, threshold=(0.9, limit)),
            *SCHEDULE.loss(output, x, noise, T, data="continuous", clip=limit),
        ]

    with Watching():
        found = calls()
    assert_close(found, calls())


@pytest.mark.parametrize("prediction", ["epsilon", "sample", "v_prediction"])
@pytest.mark.parametrize("limit", [{}, {"clip": 1}, {"threshold": (0.9, 2)}])
@pytest.mark.parametrize("unlike", range(3))
def test_results_follow_x_where_the_memory_formats_differ(device, prediction, limit, unlike):
    output, x, noise = (
        each.contiguous(memory_format=torch.channels_last) if place == unlike else each
        for place, each in enumerate(inputs(device))
    )
    options = {"prediction": prediction, "uncond": -output, "classifier_grad": noise, **limit}
    for mode in Watching, contextlib.nullcontext:
        with mode():
            results = [
                *SCHEDULE.posterior(output, x, T, **options),
                *SCHEDULE._step_with_x0(output, x, T, noise=noise, **options),
                *SCHEDULE._step_with_x0(output, x, 10, sampler="ddim", eta=1, **options),
                SCHEDULE.add_noise(x, noise, T),
            ]
        assert {result.stride() for result in results} == {x.stride()}


@pytest.mark.parametrize("sampler", ["ddpm", "multistep"])
def test_sample_takes_frames(device, sampler):
    x, schedule = inputs(device)[1], SCHEDULE.respace(4)

    def sample(x, axes):
        def model(x, t):
            assert t.shape == x.shape[:axes]
            return torch.cat([x.sin(), x], axes)

        options = {"sampler": sampler, "threshold": (0.5, 9), "generator": lipv.Generator(1)}
        return schedule.sample(model, x, batch_axes=axes, **options)

    assert torch.equal(sample(x, 2).flatten(0, 1), sample(x.flatten(0, 1), 1))


@pytest.mark.parametrize("data", ["pixels", "continuous"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("objective", ["hybrid", "vlb"])
@pytest.mark.parametrize("as_t", [list, torch.tensor])
def test_a_runaway_v_never_gives_nan(device, data, dtype, objective, as_t):
    values = [sign * size for sign in (-1, 1) for size in (60, 200, 3000, 1e6, 1e30)]
    cases = [(t, miss, v) for t in (0, 1, 500) for miss in (0, 1e-3, 1) for v in values]
    output = torch.tensor([case[1:] for case in cases], dtype=dtype, device=device)
    zeros, t = torch.zeros_like(output[:, :1]), [case[0] for case in cases]
    t = as_t(t).to(device) if as_t is torch.tensor else t
    for mode in Watching, contextlib.nullcontext:
        with mode():
            terms = LINEAR.loss(output, zeros, zeros, t, data=data, objective=objective)
        spoiled = terms.vb.isnan() | terms.grad.isnan().any(1)
        assert [case for case, is_nan in zip(cases, spoiled, strict=True) if is_nan] == []
