"""Where a step's noise comes from."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import lipv
import numpy
import pytest
from numpy.testing import assert_array_equal

SCHEDULE = lipv.Schedule.linear(1000).respace(100)
X, OUTPUT = lipv.normal((2, 3, 5), 1), lipv.normal((2, 6, 5), 2)


def step(generator, t=505):
    return SCHEDULE.step(OUTPUT, X, t, generator=generator)


@pytest.mark.parametrize(
    "seeded", [lipv.Generator, numpy.random.default_rng, numpy.random.RandomState]
)
@pytest.mark.parametrize("draw", [step, lambda generator: lipv.normal(30, generator)])
def test_a_generator_gives_fresh_noise_that_its_seed_repeats(seeded, draw):
    generator, twin = seeded(7), seeded(7)
    first, second = draw(generator), draw(generator)
    assert (first != second).all() and (first != draw(seeded(8))).all()
    assert_array_equal([draw(twin), draw(twin)], [first, second])


def test_a_seed_gives_the_first_draw_of_its_generator():
    assert_array_equal(
        lipv.normal((2, 9), 2**64 - 1), lipv.normal((2, 9), lipv.Generator(2**64 - 1))
    )
    assert_array_equal(lipv.normal((1, 9), lipv.Generator(3, 1)), lipv.normal((2, 9), 3)[1:])
    with pytest.raises(lipv.Error, match="first_sample"):
        lipv.normal(3, lipv.Generator(3), first_sample=1)


@pytest.mark.parametrize(
    "text", ["9007199254740993", " 9_007_199_254_740_993.0", "9.007199254740993e15"]
)
def test_a_seed_as_text_keeps_its_digits(text):
    assert repr(lipv.Generator(text)) == repr(lipv.Generator(2**53 + 1))


def test_shards_count_along_the_first_axis_even_if_each_frame_has_a_timestep():
    x, t = numpy.zeros((3, 2, 1, 5)), numpy.full((3, 2), 505)

    def shard(rows):
        generator = lipv.Generator(1, first_sample=rows.start)
        return SCHEDULE.step(x[rows], x[rows], t[rows], generator=generator, variance="fixed_small")

    assert_array_equal(
        numpy.concatenate([shard(slice(0, 1)), shard(slice(1, 3))]), shard(slice(0, 3))
    )


def test_a_copy_goes_on_from_the_same_place_by_itself():
    generator = lipv.Generator(7, first_sample=3)
    step(generator)
    twins = copy.copy(generator), copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))
    expected = step(generator)
    for twin in twins:
        assert_array_equal(step(twin), expected)


def test_a_refused_call_draws_nothing():
    generator = lipv.Generator(7)
    with pytest.raises(lipv.Error):
        step(generator, t=1)
    assert_array_equal(step(generator), step(lipv.Generator(7)))


def test_threads_that_share_a_generator_never_get_the_same_noise():
    shared, alone = lipv.Generator(7), lipv.Generator(7)
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda _: lipv.normal(20_000, shared)[0], range(200)))
    assert sorted(drawn) == sorted(lipv.normal(20_000, alone)[0] for _ in range(200))


def test_a_sampler_that_visits_each_timestep_again_keeps_the_variance():
    generator = lipv.Generator(42)
    x = lipv.normal((1, 5000), generator, "f8")
    for t in SCHEDULE.timesteps:
        at = SCHEDULE.at(t)
        for visit in range(10):
            if visit:
                x = (1 - at.beta) ** 0.5 * x + at.beta**0.5 * lipv.normal(x.shape, generator, "f8")
            # The exact denoiser of a standard normal.
            output = numpy.concatenate([(1 - at.alpha_bar) ** 0.5 * x, numpy.ones_like(x)], 1)
            x = SCHEDULE.step(output, x, t, generator=generator)
    assert x.var() == pytest.approx(1, abs=0.06)
