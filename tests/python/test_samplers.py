"""Whole chains on arrays, and what a history may be used for."""

import pickle

import lipv
import numpy
import pytest
from numpy.testing import assert_array_equal

FULL = lipv.Schedule.linear(1000)
SCHEDULE = FULL.keep([0, 100, 200, 300, 400])
X = lipv.normal((2, 1, 5), 1, "f8")


def gaussian(x, t):
    """The exact denoiser of data with a spread of 0.5, and a v of 0."""
    a = FULL.at(t).alpha_bar
    return numpy.concatenate([(1 - a) ** 0.5 * x / (a / 4 + 1 - a), 0 * x], 1)


def step(t, history, x=X, schedule=SCHEDULE, sampler="multistep"):
    output = numpy.concatenate([numpy.sin(x), x], 1)
    return schedule.step(output, x, t, sampler=sampler, history=history)


def after(t, **options):
    step(t, history := lipv.History(), **options)
    return history


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sampler": " MultiStep"}, 0.99),
        ({"sampler": "ddim"}, 0.86),
        ({"sampler": "ddim", "eta": 1}, 0.78),
    ],
)
def test_the_spread_of_gaussian_data_after_twenty_steps(options, expected):
    generator = lipv.Generator(1)
    x = FULL.respace(20).sample(
        gaussian, lipv.normal((1, 1, 50_000), generator), generator=generator, **options
    )
    assert x.std() / 0.5 == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("options", [{}, {"sampler": "multistep", "eta": 0.5, "clip": 1}])
def test_sample_is_the_loop_from_its_start(options):
    x, history, generator = X, lipv.History(), lipv.Generator(1)
    for t in 300, 200, 100, 0:
        guided = {"uncond": gaussian(-x, t), "guidance_scale": 2, **options}
        x = SCHEDULE.step(gaussian(x, t), x, t, history=history, generator=generator, **guided)
    guided["uncond"] = lambda x, t: gaussian(-x, t)
    assert_array_equal(
        SCHEDULE.sample(gaussian, X, start=300, generator=lipv.Generator(1), **guided), x
    )
    assert history.t == 0 and (history.x0 == x).all()


def test_sample_takes_frames():
    def sample(x, axes):
        options = {"sampler": "multistep", "eta": 1, "generator": lipv.Generator(1)}
        return SCHEDULE.sample(
            lambda x, t: numpy.concatenate([numpy.sin(x + t), x], axes),
            x,
            batch_axes=axes,
            **options,
        )

    assert_array_equal(sample(X[None], 2)[0], sample(X, 1))


def test_a_history_counts_only_after_the_step_above_of_the_same_chain():
    first_order = step(200, None, sampler="ddim")
    for history in (
        lipv.History(),
        after(400),
        after(200),
        after(100),
        after(300, x=X[:1]),
        after(300, schedule=FULL.keep([0, 250, 300])),
    ):
        assert_array_equal(step(200, history), first_order)
    second_order = step(200, after(300))
    assert (second_order != first_order).all()
    assert_array_equal(step([200, 200], pickle.loads(pickle.dumps(after(300)))), second_order)
    assert_array_equal(step(200, after([300, 400])), [second_order[0], first_order[1]])


def test_an_array_of_timesteps_may_change_between_steps():
    t = numpy.array([300, 300])
    history = after(t)
    t -= 100
    assert_array_equal(step(t, history), step(200, after(300)))


def test_a_refused_step_leaves_the_history_as_it_was():
    history = after(300)
    with pytest.raises(lipv.Error, match="t is 250"):
        step(250, history)
    assert_array_equal(step(200, history), step(200, after(300)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: step(200, None), r"lipv.History\(\)"),
        (lambda: step(200, []), "history is a list"),
        (lambda: step([200] * 3, after(300)), "t has shape"),
        (lambda: step(200, None, sampler="euler"), "'multistep'"),
        (lambda: SCHEDULE.sample(gaussian, X, start=250), "not among"),
        (lambda: SCHEDULE.sample(gaussian, X, batch_axes=3), "batch_axes is 3"),
        (lambda: SCHEDULE.sample(gaussian, X, noise=X), "function of x and t"),
        (lambda: SCHEDULE.sample(gaussian, X, history=lipv.History()), "takes no history"),
        (lambda: SCHEDULE.sample(gaussian, X, eta=0.5), "paper's sampler"),
        (lambda: SCHEDULE.sample(gaussian, X, sampler="ddim", eta=-1), "eta is -1"),
        (
            lambda: SCHEDULE.sample(gaussian, X, sampler="ddim", variance="fixed_small"),
            "learned_range",
        ),
    ],
)
def test_refusals_name_their_cause(call, words):
    with pytest.raises(lipv.Error, match=words):
        call()


@pytest.mark.parametrize("steps", [10, 20])
def test_the_multistep_spacing_does_not_blow_up_a_networks_error_on_the_cosine_schedule(steps):
    schedule = lipv.Schedule.cosine(1000).respace(steps, "multistep")

    def imperfect(x, t):
        a = schedule.at(t).alpha_bar
        return (1 - a) ** 0.5 * x / (a / 4 + 1 - a) + 0.01 * lipv.normal(x.shape, 2 + t)

    options = {"sampler": "multistep", "variance": "fixed_small"}
    x = schedule.sample(imperfect, lipv.normal((1, 50_000), 1), **options)
    assert x.std() == pytest.approx(0.5, rel=0.03)
