"""The reference result has CPython's bits."""

import math
import random

import lipv
import numpy


def exact(v, beta_t, alpha_bar_t, alpha_bar_prev):
    beta_tilde = (1 - alpha_bar_prev) / (1 - alpha_bar_t) * beta_t
    f = (v + 1) / 2
    try:
        return math.exp(f * math.log(beta_t) + (1 - f) * math.log(beta_tilde))
    except OverflowError:
        return math.inf


def assert_same(values, step):
    expected = [round(exact(v, *step), 6) for v in values]
    numpy.testing.assert_array_equal(lipv.learned_variance(values, *step), expected, str(step))


def steps(rng):
    linear, cosine = lipv.Schedule.linear(1000), lipv.Schedule.cosine(1000)
    for schedule in (linear, cosine, linear.respace(10), cosine.respace(50)):
        yield from (
            schedule.at(t)[:3] for t in schedule.timesteps[-2::-1][:: len(schedule) // 100 + 1]
        )
    for _ in range(250):
        alpha_bar = rng.random()
        previous = alpha_bar + (1 - alpha_bar) * 10 ** rng.uniform(-8, -1e-9)
        yield 10 ** rng.uniform(*rng.choice([(-6, 0), (-1, 0), (-300, 0)])), alpha_bar, previous


def test_over_a_million_inputs_half_of_them_aimed_at_boundaries():
    rng, count = random.Random(1), 0
    for step in steps(rng):
        values = [rng.gauss(0, spread) for spread in (0.5, 3, 30, 3000) for _ in range(500)]
        middle, slope = math.log(exact(0, *step)), math.log(exact(1, *step) / exact(0, *step))
        for v in values[:2000:2]:
            boundary = (math.floor(min(exact(v, *step), 1e10) * 1e6) + 0.5) / 1e6
            aimed = (math.log(boundary) - middle) / slope
            values += [aimed, aimed + rng.choice([-1, 1]) * 10 ** rng.uniform(-16, -8) / slope]
        # Apart too, since a doubtful neighbour sends a whole vector down the careful path.
        assert_same(values, step)
        assert_same([w for v in values[2001::40] for w in [v] + [0.0] * 31], step)
        count += len(values)
    assert count > 1_000_000


def test_ties_round_as_cpython_rounds_them():
    betas = [(k + 0.5) / 1e6 for k in range(20000)] + [k / 128 for k in range(1, 128, 2)]
    results = [lipv.learned_variance(1.0, beta, 0.5, 0.6) for beta in betas]
    variances = [exact(1.0, beta, 0.5, 0.6) for beta in betas]
    assert results == [round(variance, 6) for variance in variances]
    assert any(variance * 128 % 2 == 1 for variance in variances)
    assert sum(round(x * 1e6) / 1e6 != round(x, 6) for x in variances) > 1000


def test_special_values():
    values = [math.nan, math.inf, -math.inf, 1e308, -1e308, 5e-324, -0.0]
    for step in [(0.02, 0.5, 0.51), (1.0, 0.0, 0.9), (0.01, 0.5, 0.5), (1e-310, 0.2, 0.7)]:
        assert_same(values, step)
