import lipv
import lipv.torch
import numpy
import pytest
import torch
from torch.testing import assert_close

SCHEDULE = lipv.Schedule.cosine(1000).respace(100)
T = [0, 10, 505]


def inputs(device, dtype=torch.float32, size=(3, 5)):
    """A network's output, x or x0, and noise."""
    shapes = [(3, channels, *size) for channels in (4, 2, 2)]
    return [lipv.normal(shape, seed, dtype, device=device) / 4 for seed, shape in enumerate(shapes)]


def everything(output, x, noise, t=T):
    return [
        lipv.variance(x, 0.2, 0.72, 0.9),
        SCHEDULE.variance(x, t),
        SCHEDULE.step(output, x, t, generator=lipv.Generator(1), threshold=(0.9, 2)),
        SCHEDULE.step(output, x, t, noise=noise),
        SCHEDULE.add_noise(x, noise, t),
        SCHEDULE.prior_bpd(x),
        *SCHEDULE.posterior(output, x, t),
        *SCHEDULE.loss(output, x, noise, t, data="pixels"),
        *SCHEDULE._step_with_x0(output, x, t, generator=lipv.Generator(1), clip=1),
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
        lambda tensor: torch.nn.Parameter(tensor, requires_grad=False),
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


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [(3, 5), (9, 11), (3, 4, 5)])
def test_results_have_the_memory_format_of_their_input_and_the_same_values(device, dtype, size):
    order = torch.channels_last if len(size) == 2 else torch.channels_last_3d
    tensors = inputs(device, dtype, size)
    output, x, noise = (tensor.contiguous(memory_format=order) for tensor in tensors)
    expected, results = everything(*tensors), everything(output, x, noise)
    assert all(result.ndim == 1 or result.is_contiguous(memory_format=order) for result in results)
    for found in results, everything(output, *tensors[1:]), everything(tensors[0], x, tensors[2]):
        assert_close(found, expected, rtol=0, atol=0)
    assert SCHEDULE.variance(output[:, 2:], T).is_contiguous(memory_format=order)
    assert SCHEDULE.step(output, tensors[1], T).is_contiguous()
    grad = SCHEDULE.loss(output, *tensors[1:], T, data="pixels").grad
    assert grad.is_contiguous(memory_format=order)


def test_the_memory_format_goes_with_frames_and_a_last_channel_axis(device):
    x = lipv.normal((3, 2, 4, 6), 1, device=device)
    frames = torch.tensor([[0, 10], [505, 10], [10, 0]])
    for axis, options in (2, {"t": frames}), (3, {"t": T, "channels_last": True}):
        tensors = torch.cat([x, -x], axis), x
        expected = SCHEDULE.step(*tensors, generator=lipv.Generator(1), **options)
        tensors = [tensor.contiguous(memory_format=torch.channels_last) for tensor in tensors]
        result = SCHEDULE.step(*tensors, generator=lipv.Generator(1), **options)
        assert torch.equal(result, expected) and result.stride() == tensors[1].stride()


def test_a_step_follows_pytorch_s_generators(device):
    output, x, _ = inputs(device)

    def two_steps(generator=None):
        steps = [SCHEDULE.step(output, x, 505, generator=generator) for _ in range(2)]
        assert (steps[0] != steps[1]).all()
        return torch.stack(steps)

    def from_the_global_one(seed):
        torch.manual_seed(seed)
        return two_steps()

    assert torch.equal(from_the_global_one(1), from_the_global_one(1))
    assert (from_the_global_one(1) != from_the_global_one(2)).all()
    assert torch.equal(two_steps(torch.Generator(device).manual_seed(1)), from_the_global_one(1))
    on_cpu = two_steps(torch.Generator().manual_seed(1))[0].cpu()
    arrays = output.cpu().numpy(), x.cpu().numpy()
    result = SCHEDULE.step(*arrays, 505, generator=torch.Generator().manual_seed(1))
    assert torch.equal(torch.from_numpy(result), on_cpu)


def test_at_gives_tensors_for_a_tensor(device):
    table = SCHEDULE.at(torch.tensor(T, device=device))
    assert table.beta.device.type == device
    assert torch.stack(table).T.tolist() == [list(SCHEDULE.at(t)) for t in T]
    assert SCHEDULE.at(torch.tensor(10, device=device)) == SCHEDULE.at(10)


def test_the_number_of_pytorch_s_threads_changes_no_bit():
    tensors, usual = inputs("cpu", size=(200, 200)), torch.get_num_threads()
    expected = everything(*tensors)
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            assert_close(everything(*tensors), expected, rtol=0, atol=0)
    finally:
        torch.set_num_threads(usual)


def test_a_default_device_changes_nothing(device):
    tensors = inputs(device)
    expected = everything(*tensors)
    with torch.device("meta"):
        assert_close(everything(*tensors), expected, rtol=0, atol=0)


def test_the_loss_takes_an_array_for_a_tensor_but_nothing_else_for_a_schedule():
    output, x0, noise = inputs("cpu")
    found = lipv.torch.loss(SCHEDULE, output.numpy(), x0.numpy(), noise, T, data="pixels")
    assert torch.equal(found, SCHEDULE.loss(output, x0, noise, T, data="pixels").loss)
    with pytest.raises(lipv.Error, match="schedule is a list"):
        lipv.torch.losses([0.1, 0.2], output, x0, noise, 1, data="pixels")


def freed(tensor):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: x * 1j, "complex"),
        (lambda x: torch.nested.as_nested_tensor(list(x)), "nested"),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), "qint8"),
        (freed, "no storage"),
    ],
)
def test_unusable_tensors_are_refused_by_name(device, spoil, words):
    output, x, _ = inputs(device)
    with pytest.raises(lipv.Error, match=f"classifier_grad.*{words}"):
        SCHEDULE.step(output, x, 10, classifier_grad=spoil(x))
    with pytest.raises(lipv.Error, match=words):
        lipv.variance(spoil(x), 0.2, 0.72, 0.9)


def test_tensors_on_two_devices_are_refused(device):
    output, x, _ = inputs(device)
    with pytest.raises(lipv.Error, match="classifier_grad is on meta"):
        SCHEDULE.step(output, x, 10, classifier_grad=x.to("meta"))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_mask_keeps_its_digits_beside_half_precision(device, dtype):
    output, x0, noise = inputs(device, dtype)
    mask = noise.float().abs()
    expected = SCHEDULE.loss(output.float(), x0.float(), noise, T, data="pixels", mask=mask)
    for scale in 2**-30, 2**30:
        found = SCHEDULE.loss(output, x0, noise, T, data="pixels", mask=mask * scale)
        assert_close(found, expected._replace(grad=expected.grad.to(dtype)), rtol=0, atol=0)


def test_a_default_torch_load_opens_generators_and_schedules(tmp_path):
    generator = lipv.Generator(1)
    lipv.normal(3, generator)
    torch.save([generator, SCHEDULE], tmp_path / "checkpoint.pt")
    twin, schedule = torch.load(tmp_path / "checkpoint.pt", weights_only=True)
    assert (lipv.normal(3, twin) == lipv.normal(3, generator)).all()
    assert schedule.at(10) == SCHEDULE.at(10)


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
