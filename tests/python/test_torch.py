import lipv
import lipv.torch
import numpy
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

SCHEDULE = lipv.Schedule.cosine(1000).respace(100)
T = [0, 10, 505]


def inputs(device, dtype=torch.float32):
    """A network's output, x or x0, and noise."""
    shapes = [(3, 4, 3, 5), (3, 2, 3, 5), (3, 2, 3, 5)]
    return [lipv.normal(shape, seed, dtype, device=device) / 2 for seed, shape in enumerate(shapes)]


def everything(output, x, noise, t=T):
    return [
        lipv.variance(x, 0.2, 0.72, 0.9),
        SCHEDULE.variance(x, t),
        SCHEDULE.step(output, x, t, seed=1, threshold=(0.9, 2)),
        SCHEDULE.step(output, x, t, noise=noise),
        SCHEDULE.add_noise(x, noise, t),
        SCHEDULE.prior_bpd(x),
        *SCHEDULE.posterior(output, x, t),
        *SCHEDULE.loss(output, x, noise, t, data="pixels"),
    ]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_tensors_give_what_arrays_give(device, dtype):
    tensors = inputs(device, dtype)
    arrays = [
        tensor.cpu().to(torch.promote_types(dtype, torch.float32)).numpy() for tensor in tensors
    ]
    for result, expected in zip(everything(*tensors), everything(*arrays), strict=True):
        assert result.device.type == device and (result.dtype == dtype or result.ndim == 1)
        exactly = {"rtol": 0, "atol": 0} if result.ndim > 1 else {}
        assert_close(result.cpu(), torch.from_numpy(expected).to(result.dtype), **exactly)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda tensor: tensor.contiguous(memory_format=torch.channels_last),
        lambda tensor: tensor.repeat_interleave(2, -1)[..., ::2],
        lambda tensor: torch.cat([tensor, tensor])[3:],
        lambda tensor: torch._neg_view(-tensor),
    ],
)
def test_any_layout_gives_the_same_result(device, disguise):
    tensors = inputs(device)
    assert_close(everything(*map(disguise, tensors)), everything(*tensors), rtol=0, atol=0)


def test_t_and_other_inputs_may_be_of_any_kind(device):
    output, x, noise = inputs(device)
    expected = SCHEDULE.step(output, x, 10, noise=noise)
    for place in {"cpu", device}:
        for t in (
            torch.tensor(10),
            torch.tensor([10]),
            torch.full((3,), 10.0),
            torch.full((3, 1), 10).short(),
        ):
            assert torch.equal(
                SCHEDULE.step(output, x, t.to(place), noise=noise.tolist()), expected
            )
    assert torch.equal(
        SCHEDULE.step(output, x.cpu().numpy(), numpy.full(3, 10), noise=noise), expected
    )


def test_a_half_network_passes_without_a_copy_and_in_place(device):
    output, x, noise = inputs(device)
    half = output.bfloat16()
    expected = SCHEDULE.step(half.float(), x, T, noise=noise)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert SCHEDULE.step(half, x, T, noise=noise, out=x) is x
    assert not [event.name for event in profile.events() if event.name.startswith("aten::")]
    assert torch.equal(x, expected)


def test_unusable_tensors_are_refused(device):
    output, x, _ = inputs(device)
    for bad in (x.to("meta"), x.to_sparse(), x * 1j):
        with pytest.raises(lipv.Error):
            SCHEDULE.step(output, bad, 10)


@pytest.mark.parametrize("prediction", ["epsilon", "sample", "v_prediction"])
@pytest.mark.parametrize("data", ["pixels", "continuous"])
def test_gradcheck(device, prediction, data):
    output, x0, noise = inputs(device, torch.float64)
    mean = (x0 + output[:, :2] / 100 if prediction == "sample" else output[:, :2]).clone()
    v = output[:, 2:].clone().requires_grad_()

    def loss(mean, v, objective):
        options = {"data": data, "prediction": prediction, "objective": objective}
        return lipv.torch.loss(SCHEDULE, torch.cat([mean, v], 1), x0, noise, T, **options)

    # The hybrid objective stops the bound's gradient by the mean on purpose.
    assert torch.autograd.gradcheck(loss, (mean, v, "hybrid"))
    assert torch.autograd.gradcheck(loss, (mean.requires_grad_(), v, "vlb"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_with_a_loss_scale(device, dtype):
    _, x0, noise = inputs(device)
    torch.manual_seed(0)
    network = torch.nn.Conv2d(2, 4, 1).to(device)
    with torch.autocast(device, dtype):
        output = network(SCHEDULE.add_noise(x0, noise, 505))
        loss = lipv.torch.loss(SCHEDULE, output, x0, noise, 505, data="pixels")
    assert (output.dtype, loss.dtype) == (dtype, torch.float32)
    output.retain_grad()
    (loss.sum() * 65536).backward()
    # Unscaled, the gradient by v is below the range of f16.
    exact = SCHEDULE.loss(output.detach().float(), x0, noise, 505, data="pixels").grad
    assert_close(output.grad, (exact * 65536).to(dtype), rtol=0, atol=0)
    assert network.weight.grad[2:].abs().min() > 0


def test_a_call_that_would_cut_a_gradient_raises(device):
    output, x, noise = inputs(device)
    output, leaf = output.requires_grad_(), x.clone().requires_grad_()
    loss = lipv.torch.loss(SCHEDULE, output, x, noise, T, data="pixels")
    for call in (
        lambda: SCHEDULE.step(output, x, T),
        lambda: SCHEDULE.loss(output, x, noise, T, data="pixels"),
        lambda: SCHEDULE.add_noise(leaf, noise, T),
        lambda: lipv.variance(leaf, 0.2, 0.72, 0.9),
        lambda: lipv.torch.loss(SCHEDULE, output, leaf, noise, T, data="pixels"),
        lambda: torch.autograd.grad(loss.sum(), output, create_graph=True),
    ):
        with pytest.raises(lipv.Error, match="gradient"):
            call()
    with forward_ad.dual_level(), pytest.raises(lipv.Error, match="gradient"):
        SCHEDULE.add_noise(forward_ad.make_dual(x, noise), noise, T)
    with torch.no_grad():
        assert not SCHEDULE.step(output, x, T).requires_grad


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_compiling_works_and_tracing_raises(device):
    output, x, _ = inputs(device)

    def step(output, x):
        return SCHEDULE.step(output * 2, x, T, seed=1) * 2

    assert torch.equal(torch.compile(step, backend="aot_eager")(output, x), step(output, x))
    with pytest.raises(lipv.Error, match="traced"):
        make_fx(step)(output, x)


def test_autograd_notices_a_step_in_place(device):
    output, x, _ = inputs(device)
    product = (x * torch.ones((), device=device, requires_grad=True)).sum()
    SCHEDULE.step(output, x, T, out=x)
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


def gradient(samples, wrap):
    torch.manual_seed(0)
    network = torch.nn.Conv2d(2, 4, 1)
    x0, noise, t = (tensor[samples] for tensor in (*inputs("cpu")[1:], torch.tensor(T)))
    wrapped = wrap(network)
    output = wrapped(SCHEDULE.add_noise(x0, noise, t))
    lipv.torch.loss(SCHEDULE, output, x0, noise, t, data="pixels").mean().backward()
    return network.weight.grad


def train_on_one_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.save(gradient([rank], torch.nn.parallel.DistributedDataParallel), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_get_the_gradient_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_on_one_rank, (tmp_path,), nprocs=2)
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), gradient([0, 1], lambda network: network))
