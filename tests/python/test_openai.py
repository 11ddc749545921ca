"""What scripts count on beside the numbers, which test_openai_vectors.py holds."""

import copy
import enum
import math
import pickle

import lipv
import pytest
import torch
from lipv import openai
from lipv.openai import create_diffusion, create_gaussian_diffusion
from torch.testing import assert_close

DIFFUSION = create_diffusion("4")
SHAPE = 2, 3, 4, 4


def model(x, t):
    phase = t.view(-1, 1, 1, 1) / 100
    return torch.cat([0.5 * x + phase.sin() / 8, torch.cos(x + phase)], dim=1)


def seeded(call, *arguments, **options):
    torch.manual_seed(1)
    return call(*arguments, **options)


def settings(**changed):
    return {
        "betas": openai.get_named_beta_schedule("linear", 50),
        "model_mean_type": openai.ModelMeanType.EPSILON,
        "model_var_type": openai.ModelVarType.LEARNED_RANGE,
        "loss_type": openai.LossType.MSE,
        **changed,
    }


@pytest.fixture
def x(device):
    return lipv.normal(SHAPE, 0, device=device)


@pytest.fixture
def t(device):
    return torch.tensor([0, 2], device=device)


def test_the_model_gets_training_timesteps(x, t):
    def given(diffusion, t):
        return diffusion.p_mean_variance(lambda x, t: (model(x, t), t), x, t)["extra"]

    assert_close(given(DIFFUSION, t), t * 333)
    assert_close(given(DIFFUSION, t.int()), t.int() * 333)
    assert_close(given(DIFFUSION, [0, 2]), t * 333)
    assert given(DIFFUSION, 3).tolist() == given(DIFFUSION, t[1:] + 1).tolist() == [999, 999]
    assert_close(given(openai.GaussianDiffusion(**settings(rescale_timesteps=True)), t), t * 20.0)

    edited = copy.deepcopy(DIFFUSION)
    given(edited, t)
    edited.timestep_map[2], edited.rescale_timesteps = 7, True
    assert_close(given(edited, t), t * 3.5)


def test_flags_as_people_type_them():
    for respacing in 4, " 4 ", [4], (4,):
        assert create_diffusion(respacing).timestep_map == [0, 333, 666, 999]
    for respacing in None, "", " ":
        assert create_diffusion(respacing, " Cosine", diffusion_steps=5).num_timesteps == 5
    assert openai.space_timesteps(10, "ddim5") == {0, 2, 4, 6, 8}
    assert [kind.is_vb() for kind in openai.LossType] == [False, False, True, True]


def test_settings_are_read_at_each_call_and_by_name(x, t):
    diffusion = copy.copy(DIFFUSION)
    vb = seeded(diffusion.training_losses, model, x, t)["vb"]
    diffusion.loss_type = enum.Enum("LossType", "KL").KL
    assert_close(seeded(diffusion.training_losses, model, x, t), {"loss": vb})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_go_to_the_model_and_f32_comes_back(x, t, dtype):
    x, seen = x.to(dtype), []

    def half_model(x, t):
        seen.append(x.dtype)
        return model(x.float(), t).to(dtype)

    for loop in DIFFUSION.p_sample_loop, DIFFUSION.ddim_sample_loop:
        assert loop(half_model, SHAPE, x).dtype == torch.float32
    assert seen == [dtype, torch.float32, torch.float32, torch.float32] * 2
    noise = seeded(torch.randn_like, x).float()
    assert_close(
        seeded(DIFFUSION.training_losses, half_model, x, t),
        DIFFUSION.training_losses(half_model, x.float(), t, noise=noise),
    )


def test_autocast_changes_the_network_alone(x, t, device):
    network = seeded(torch.nn.Conv2d, 3, 6, 1).to(device)
    half_model = torch.autocast(device, torch.bfloat16)(lambda x, t: network(x))

    def run(enabled):
        with torch.autocast(device, torch.bfloat16, enabled):
            terms = seeded(DIFFUSION.training_losses, half_model, x, t)
            sample = DIFFUSION.ddim_sample_loop(half_model, SHAPE, x, eta=1)
        # Scripts weigh the terms in place.
        terms["loss"] *= 2
        return sample, terms, torch.autograd.grad(terms["loss"].mean(), network.weight)

    assert_close(run(True), run(False))


def test_the_progressive_loop_takes_edits_and_keeps_gradients_off(x, device):
    seen = []

    def spy(x, t):
        seen.append(x)
        return model(x, t)

    for step in DIFFUSION.p_sample_loop_progressive(spy, SHAPE, device=device):
        assert not torch.is_grad_enabled()
        step["sample"] = x
    assert torch.is_grad_enabled()
    assert [given is x for given in seen] == [False, True, True, True]


def test_a_method_of_a_module_tells_the_device_and_progress_shows(device, capsys):
    class Network(torch.nn.Linear):
        def forward_with_cfg(self, x, t, cfg_scale):
            return model(x, t) * cfg_scale

    method = Network(1, 1).to(device).forward_with_cfg
    for loop in DIFFUSION.p_sample_loop, DIFFUSION.ddim_sample_loop:
        sample = loop(method, SHAPE, model_kwargs={"cfg_scale": 1.5}, progress=True)
        assert sample.device.type == device
        assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **noise: DIFFUSION.q_sample(x, 2, **noise),
        lambda x, **noise: DIFFUSION.training_losses(model, x, 2, **noise)["loss"],
        lambda x, **noise: DIFFUSION.calc_bpd_loop(model, x, **noise)["vb"],
        lambda x, **noise: DIFFUSION.ddim_sample_loop(
            model, SHAPE, device=x.device, eta=1, **noise
        ),
    ],
)
def test_a_generator_takes_the_place_of_pytorchs(call, x, monkeypatch):
    generator, twin = lipv.Generator(5), lipv.Generator(5)
    results = [call(x, generator=generator) for _ in range(2)]
    assert not torch.equal(*results)
    monkeypatch.setattr(
        torch, "randn", lambda shape, device: lipv.normal(shape, twin, device=device)
    )
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.randn(x.shape, x.device))
    assert_close([call(x), call(x)], results, rtol=0, atol=0)


@pytest.mark.parametrize("cond_fn", [None, lambda x, t: 0 * x])
def test_a_generator_gives_the_chain_of_lipvs_own_steps(cond_fn, device):
    generator = lipv.Generator(5)
    x = lipv.normal(SHAPE, generator, device=device)
    for index, t in reversed(list(enumerate(DIFFUSION.timestep_map))):
        output = model(x, torch.full((2,), t, device=device))
        x = DIFFUSION.schedule.step(output, x, index, generator=generator, clip=1)
    state, options = torch.get_rng_state(), {"cond_fn": cond_fn, "generator": lipv.Generator(5)}
    assert_close(DIFFUSION.p_sample_loop(model, SHAPE, device=device, **options), x)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_copy_gives_the_same_samples(x):
    expected = seeded(DIFFUSION.ddim_sample_loop, model, SHAPE, x)
    stored = pickle.dumps(DIFFUSION)
    assert b"torch" not in stored
    for twin in pickle.loads(stored), copy.deepcopy(DIFFUSION):
        assert torch.equal(seeded(twin.ddim_sample_loop, model, SHAPE, x), expected)


def test_a_subclass_that_wraps_the_model_is_obeyed(x):
    """A codebase's own SpacedDiffusion does this."""

    class Doubled(openai.GaussianDiffusion):
        def p_mean_variance(self, model, *arguments, **options):
            return super().p_mean_variance(lambda x, t: model(x, 2 * t), *arguments, **options)

        def p_sample(self, model, x, t, clip_denoised, denoised_fn, cond_fn, model_kwargs):
            return super().p_sample(model, x, t, clip_denoised, denoised_fn, cond_fn, model_kwargs)

    short = settings(betas=[0.1, 0.2, 0.3])
    for name, arguments in ("p_sample_loop", (SHAPE, x)), ("calc_bpd_loop", (x,)):
        plain = getattr(openai.GaussianDiffusion(**short), name)
        assert_close(
            seeded(getattr(Doubled(**short), name), model, *arguments),
            seeded(plain, lambda x, t: model(x, 2 * t), *arguments),
        )


def test_the_bound_is_that_of_the_gaussian_that_a_subclass_returns(x):
    def guided(model):
        return lambda x, t: 2 * model(x, t) - model(0 * x, t)

    class Guided(openai.GaussianDiffusion):
        def p_mean_variance(self, model, *arguments, **options):
            return super().p_mean_variance(guided(model), *arguments, **options)

    class Widest(openai.GaussianDiffusion):
        def p_mean_variance(self, model, x, t, *arguments, **options):
            step = super().p_mean_variance(model, x, t, *arguments, **options)
            return {**step, "log_variance": x.new_tensor(self.betas[int(t[0])]).log()}

    def with_v_of_one(x, t):
        return torch.cat([model(x, t)[:, : x.shape[1]], torch.ones_like(x)], 1)

    short = settings(betas=[0.1, 0.2, 0.3])
    for subclass, same_model in (Guided, guided(model)), (Widest, with_v_of_one):
        assert_close(
            seeded(subclass(**short).calc_bpd_loop, model, x),
            seeded(openai.GaussianDiffusion(**short).calc_bpd_loop, same_model, x),
        )


@pytest.mark.parametrize("eta", [0, 1])
@pytest.mark.parametrize("cond_fn", [None, lambda x, t: x.cos()])
def test_multistep_gives_the_chain_of_lipvs_own_steps(x, eta, cond_fn):
    schedule, history = lipv.Schedule.linear(1000).respace(4), lipv.History()
    x = x.double()
    found = seeded(DIFFUSION.multistep_sample_loop, model, SHAPE, x, cond_fn=cond_fn, eta=eta)
    state = torch.get_rng_state()
    torch.manual_seed(1)
    for t in schedule.timesteps.tolist():
        x = schedule.step(
            model(x, torch.full((2,), t, device=x.device)),
            x,
            t,
            sampler="multistep",
            history=history,
            eta=eta,
            noise=torch.randn_like(x) if eta else None,
            classifier_grad=cond_fn and cond_fn(x, t),
            clip=1,
        )
    assert_close(found, x, rtol=1e-9, atol=1e-9)
    assert torch.equal(torch.get_rng_state(), state)


def test_multistep_takes_v_on_a_later_axis_and_obeys_overrides(x):
    def video_model(x, t):
        return model(x[:, 0], t)[:, None]

    expected = DIFFUSION.multistep_sample_loop(model, SHAPE, x, False)
    video = DIFFUSION.multistep_sample_loop(video_model, None, x[:, None], False)
    assert_close(video[:, 0], expected)
    own = copy.copy(DIFFUSION)
    own.p_mean_variance = lambda _, *args, **kwargs: DIFFUSION.p_mean_variance(
        model, *args, **kwargs
    )
    assert_close(own.multistep_sample_loop(None, SHAPE, x, False), expected, rtol=1e-5, atol=1e-4)


def test_the_helpers_that_forks_import(device):
    entries = openai._extract_into_tensor(
        DIFFUSION.betas, torch.tensor([3, 0], device=device), SHAPE
    )
    expected = torch.tensor(DIFFUSION.betas, device=device).float()[[3, 0], None, None, None]
    assert_close(entries.mul_(2), 2 * expected.expand(SHAPE), rtol=0, atol=0)
    cosine = openai.betas_for_alpha_bar(
        30, lambda u: math.cos((u + 0.008) / 1.008 * math.pi / 2) ** 2
    )
    assert_close(cosine, openai.get_named_beta_schedule("cosine", 30))
    mean = torch.tensor([0.5, -2.0], device=device)
    first, second = (
        torch.distributions.Normal(mean, 0.5),
        torch.distributions.Normal(1 + 0 * mean, 3),
    )
    kl = openai.normal_kl(mean, math.log(0.25), 1.0, math.log(9))
    assert_close(kl, torch.distributions.kl_divergence(first, second))


@pytest.mark.parametrize("index", [0, 1, 500, 999])
def test_the_bound_keeps_its_digits_in_f32_without_a_kernel(index, device):
    diffusion = create_diffusion("")
    x, noise, y, v = lipv.normal((4, 64, 1), 0, device=device)
    output, x_t = torch.cat([noise + 3 * y, v], 1), diffusion.q_sample(x, index, noise)
    found = diffusion._vb_terms_bpd(lambda *_: output, x, x_t, index, clip_denoised=False)
    doubles = output.double(), x.double(), noise.double()
    exact = diffusion.schedule.loss(*doubles, index, data="unchecked_pixels").vb
    assert_close(found["output"], exact.float(), rtol=1e-4, atol=1e-6)


def test_a_list_is_always_counts():
    assert openai.space_timesteps(30, [0, 1, 2]) == {10, 20, 29}


def test_where_the_originals_fail(x, t):
    one_step = create_diffusion("1")
    step = one_step.p_sample(model, x, 0)
    assert_close(step["sample"], step["pred_xstart"])
    # All the noise that the previous x may have is fresh, so it is x0 noised anew.
    step = seeded(DIFFUSION.ddim_sample, model, x, 2, eta=100)
    assert_close(step["sample"], seeded(DIFFUSION.q_sample, step["pred_xstart"], 1))
    unguided = seeded(DIFFUSION.p_sample, model, x, t)
    assert_close(seeded(DIFFUSION.p_sample, model, x, t, cond_fn=lambda x, t: 0 * x), unguided)


def test_training_and_sampling_compile_to_one_graph(x, t):
    diffusion, graphs = create_diffusion("4"), []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def calls(t):
        steps = diffusion.p_sample(model, x, t), diffusion.ddim_sample(model, x, t, eta=1)
        return diffusion.training_losses(model, x, t), steps

    compiled = torch.compile(calls, backend=backend, fullgraph=True)
    for indices in t, t + 1:
        assert_close(seeded(compiled, indices), seeded(calls, indices))
    assert len(graphs) == 1


def test_the_tables_cannot_change():
    with pytest.raises(lipv.Error, match="betas cannot be changed"):
        DIFFUSION.betas = DIFFUSION.betas / 2
    with pytest.raises(ValueError, match="read-only"):
        copy.deepcopy(DIFFUSION).alphas_cumprod[0] = 1


def test_no_call_waits_for_the_gpu(x, t, device):
    if device == "cpu":
        pytest.skip("only a GPU can be waited for")

    def every_call():
        DIFFUSION.training_losses(model, x.clone().requires_grad_(), t)["loss"].sum().backward()
        DIFFUSION.calc_bpd_loop(model, x)
        openai.UniformSampler(DIFFUSION).sample(2, device)
        for name in "p_sample_loop", "ddim_sample_loop", "multistep_sample_loop":
            loop = getattr(DIFFUSION, name)
            loop(model, SHAPE, x, generator=lipv.Generator(0))
            loop(model, SHAPE, x, denoised_fn=torch.tanh, cond_fn=lambda x, t: x)

    # The first use of each table uploads it.
    every_call()
    torch.cuda.set_sync_debug_mode("error")
    try:
        every_call()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: DIFFUSION.q_sample(x, [0, 999]), "holds 999.*index.*0 to 3"),
        (lambda x: DIFFUSION.p_sample(model, x, -1), "holds -1"),
        (lambda x: DIFFUSION.p_sample(model, x, [0, 1, 2]), r"shape \(3,\)"),
        (lambda x: DIFFUSION.p_sample(model, x, [0.5, 1]), "float32.*indices"),
        (lambda x: DIFFUSION.p_sample(lambda x, t: x, x, 1), "learn_sigma=False"),
        (lambda x: create_gaussian_diffusion().p_sample(model, x, 1), "learn_sigma=True"),
        (lambda x: DIFFUSION.p_sample(lambda x, t: x[:1], x, 1), "twice the channels"),
        (lambda x: DIFFUSION.p_sample(lambda x, t: {"sample": x}, x, 1), "returned a dict"),
        (lambda x: DIFFUSION.p_sample(model, x, 1, denoised_fn=torch.sum), "denoised_fn must"),
        (lambda x: DIFFUSION.p_sample(model, x, 1, True, None, {}), "model_kwargs by name"),
        (lambda x: DIFFUSION.ddim_sample(model, x, 1, generator=7), "lipv.Generator"),
        (lambda x: DIFFUSION.p_sample_loop(model, SHAPE), "pass device or noise"),
        (lambda x: DIFFUSION.ddim_reverse_sample(model, x, 1, eta=1), "eta is 1"),
        (lambda x: DIFFUSION.training_losses(model, x, 1, noise=x[:1]), "noise has shape"),
        (lambda x: create_diffusion("", "quadratic"), "'quadratic'.*'linear'"),
        (lambda x: create_diffusion("2000"), "cannot keep 2000"),
        (lambda x: DIFFUSION.ddim_sample_loop(model, SHAPE, *[None] * 9), "as far as eta"),
        (lambda x: DIFFUSION.ddim_sample(model, x, 1, eta=-1), "eta"),
        (
            lambda x: openai.GaussianDiffusion(**settings(loss_type="L1")).training_losses(
                model, x, 1
            ),
            "loss_type is 'L1'",
        ),
    ],
)
def test_a_refusal_names_the_cause(call, cause, x):
    with pytest.raises(lipv.Error, match=cause):
        call(x)
