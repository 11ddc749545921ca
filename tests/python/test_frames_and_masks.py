"""A timestep for each frame, masks, and the check on pixels."""

import lipv
import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SCHEDULE = lipv.Schedule.linear(1000)
X0, NOISE = (lipv.normal((3, 6, 2, 4), seed, "f8") / 4 for seed in (1, 2))
OUTPUT = lipv.normal((3, 6, 4, 4), 3, "f8")
T = numpy.arange(18).reshape(3, 6) * 50


def everything(output, x, noise, t, **options):
    return [
        SCHEDULE.variance(x, t),
        SCHEDULE.add_noise(x, noise, t),
        SCHEDULE.step(output, x, t, generator=lipv.Generator(1), threshold=(0.5, 9), **options),
        *SCHEDULE.loss(output, x, noise, t, data="pixels", **options),
    ]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("t", [T, T[:, :, None, None]])
def test_each_frame_is_a_sample(channels_last, t):
    arrays = [array.swapaxes(2, 3) if channels_last else array for array in (OUTPUT, X0, NOISE)]
    flat = [array.reshape(18, *array.shape[2:]) for array in (*arrays, T)]
    results = everything(*arrays, t, channels_last=channels_last)
    for result, expected in zip(
        results, everything(*flat, channels_last=channels_last), strict=True
    ):
        assert_array_equal(result, expected.reshape(3, 6, *expected.shape[1:]), strict=False)
        assert result.shape[:2] == (3, 6)


@pytest.mark.parametrize(
    ("t_shape", "model_shape", "options", "expected"),
    [
        ((3, 1, 1, 1), (3, 1, 2, 4), {"variance": "fixed_small"}, (3,)),
        ((3, 1, 1, 1), (3, 1, 2, 8), {"channels_last": True}, (3,)),
        ((3, 1, 1, 1), (3, 2, 2, 4), {}, (3,)),
        ((3, 1, 1, 1), (3, 1, 4, 4), {}, (3, 1)),
        ((3, 1), (3, 1, 2, 8), {"channels_last": True}, (3, 1)),
    ],
)
def test_one_channel_is_not_taken_for_one_frame(t_shape, model_shape, options, expected):
    x0, output, t = X0[:, :1], lipv.normal(model_shape, 4), T[:, 1].reshape(t_shape)
    assert SCHEDULE.loss(output, x0, x0, t, data="pixels", **options).loss.shape == expected


def test_timesteps_of_another_shape_are_refused():
    for t in (T.T, T.ravel(), T[:1], T[0]):
        with pytest.raises(lipv.Error, match="t has shape"):
            SCHEDULE.step(OUTPUT, X0, t)


@pytest.mark.parametrize("objective", ["hybrid", "vlb"])
def test_padding_changes_nothing_even_if_it_is_nan(objective):
    options = {"data": "pixels", "objective": objective, "channels_last": True}
    lengths, t = [6, 4, 1], [0, 1, 500]
    mask = (numpy.arange(6) < numpy.c_[lengths])[:, :, None, None]
    arrays = [array.swapaxes(2, 3) for array in (OUTPUT, X0, NOISE)]
    padded = SCHEDULE.loss(
        *(numpy.where(mask, a, numpy.nan) for a in arrays), t, mask=mask, **options
    )
    for i, length in enumerate(lengths):
        alone = SCHEDULE.loss(*(array[i : i + 1, :length] for array in arrays), t[i], **options)
        assert_allclose([term[i] for term in padded[:3]], numpy.ravel(alone[:3]), rtol=1e-13)
        assert_allclose(padded.grad[i, :length], alone.grad[0], rtol=1e-13)
        assert not padded.grad[i, length:].any()


def test_a_mask_weights_the_means_and_a_hidden_sample_gives_0():
    mask = abs(NOISE) * (T > 0)[:, :, None, None]
    result = SCHEDULE.loss(OUTPUT, X0, NOISE, T, data="continuous", mask=mask)
    assert not any(term[0, 0].any() for term in result)
    squares = (OUTPUT[1, 2, :2] - NOISE[1, 2]) ** 2
    assert_allclose(result.mse[1, 2], numpy.average(squares, weights=mask[1, 2]), rtol=1e-13)


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (T > 0, "does not broadcast"),
        (-1, "at least 0"),
        ([1, 1, -1e-3, 1], "holds -0.001"),
        ([1, -1, 0, 0], "holds -1"),
        (numpy.nan, "at least 0"),
        ([1, 1, numpy.inf, 1], "finite"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"objective": "vlb"}, {"vb_weight": 0}])
def test_unusable_masks_are_refused(mask, words, options):
    with pytest.raises(lipv.Error, match=words) as refusal:
        SCHEDULE.loss(OUTPUT, X0, NOISE, T, data="continuous", mask=mask, **options)
    # The traceback shows the refusal alone.
    assert refusal.value.__context__ is None


def test_pixels_that_are_not_scaled_are_refused():
    def loss(x0, data="pixels", output=OUTPUT, **options):
        return SCHEDULE.loss(output, x0, NOISE, T, data=data, **options).loss

    bright = X0.copy()
    bright[2, 3, 1, 0] = 255
    for x0 in (
        bright,
        bright.astype(int),
        bright.astype("f2"),
        numpy.where(X0 < 0, numpy.nan, bright),
    ):
        x0[2, 3, 1, 0] = 255
        with pytest.raises(lipv.Error, match="size 255.*127.5"):
            loss(x0)
    assert numpy.isfinite([loss(bright, "unchecked_pixels"), loss(bright, mask=bright < 9)]).all()
    overshoot = 1.3 * X0 / abs(X0).max()
    assert_array_equal(loss(overshoot), loss(overshoot, "unchecked_pixels"))
    # A network's NaN is its own, and not a fault of the data.
    assert numpy.isnan(loss(bright, output=OUTPUT * numpy.nan, mask=bright < 9)).all()
