import copy
import ctypes
import json
import random
import tracemalloc

import lipv
import numpy
import pytest
from conftest import ROOT, abi_list
from lipv import _abi
from numpy.testing import assert_allclose, assert_array_equal

SCHEDULE = lipv.Schedule.linear(1000).respace(10)
X, NOISE = (lipv.normal((2, 3, 5), seed, numpy.float64) for seed in (1, 2))
OUTPUT = lipv.normal((2, 6, 5), 3, numpy.float64)
STEP = 0.2, 0.72, 0.9
G = lipv.Generator
MASKED = numpy.ma.masked_less(X, 0)


def vectors(name):
    for case in json.loads((ROOT / "tests/vectors" / name).read_text()):
        spec = case["schedule"]
        ends = {key: spec[key] for key in ("beta_start", "beta_end") if key in spec}
        schedule = getattr(lipv.Schedule, spec["kind"])(spec["steps"], **ends)
        if spec.get("zero_terminal_snr"):
            schedule = schedule.with_zero_terminal_snr()
        if "respace" in spec:
            schedule = schedule.respace(spec["respace"], spacing=spec.get("spacing", "openai"))
        shape = case["shape"][0], -1, *case["shape"][2:]
        inputs = {name: numpy.reshape(values, shape) for name, values in case["inputs"].items()}
        yield schedule, {**inputs, **case["options"], "t": case["t"]}, case["expected"]


def assert_expected(results, expected):
    for name, values in expected.items():
        assert_allclose(results[name].ravel(), values, rtol=1e-9, atol=1e-12, err_msg=name)


def test_steps_agree_with_the_peers():
    for schedule, arguments, expected in vectors("steps.json"):
        x_prev = schedule.step(**arguments)
        del arguments["noise"]
        assert_expected({"x_prev": x_prev, **schedule.posterior(**arguments)._asdict()}, expected)


def test_losses_agree_with_the_peers():
    for schedule, arguments, expected in vectors("losses.json"):
        results = schedule.loss(**arguments)._asdict()
        results["x_t"] = schedule.add_noise(arguments["x0"], arguments["noise"], arguments["t"])
        assert_expected({**results, "prior_bpd": schedule.prior_bpd(arguments["x0"])}, expected)


def test_structs_and_constants_are_those_of_the_header():
    fields = abi_list("field")
    for struct, field, offset, size in fields:
        place = getattr(getattr(_abi, struct), field)
        assert (place.offset, place.size) == (int(offset), int(size)), (struct, field)
    ends = {struct: int(offset) + int(size) for struct, _, offset, size in fields}
    assert all(ctypes.sizeof(getattr(_abi, struct)) == end for struct, end in ends.items())

    constants = {name[5:]: float(value) for name, value in abi_list("constant")}
    constants["PREDICTION_V_PREDICTION"] = constants["PREDICTION_V"]
    for name, value in vars(_abi).items():
        if name.isupper() and isinstance(value, dict) and not name.startswith("_"):
            assert value == {key: constants[f"{name}_{key.upper()}"] for key in value}
        elif name.isupper() and isinstance(value, int | float):
            assert value == constants[name]


def test_results_come_back_as_their_inputs_came():
    assert lipv.learned_variance([-1, 0, 1], *STEP) == [0.071429, 0.119523, 0.2]
    assert lipv.learned_variance([[1], [1]], *STEP) == [[0.2], [0.2]]
    assert lipv.learned_variance([], *STEP) == []
    assert lipv.learned_variance(0, *STEP) == 0.119523
    assert lipv.learned_variance(numpy.zeros(1, "f4"), *STEP)[0] == 0.119523
    four = lipv.Schedule([0.1, 0.2, 0.3, 0.4])
    assert_allclose(four.log_variance([-1, 1], 1), numpy.log([1 / 14, 0.2]))
    for dtype in ("f2", "f4", "f8"):
        for result in (lipv.variance(X.astype(dtype), *STEP), four.variance(X.astype(dtype), 1)):
            assert result.dtype == dtype
            assert_allclose(result, 0.2 * 2.8 ** ((X - 1) / 2), rtol=10 * numpy.finfo(dtype).eps)


def unaligned(array):
    return numpy.frombuffer(bytearray(b"\0" + array.tobytes()), offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda array: array.tolist(),
        lambda array: array.astype(numpy.int16),
        lambda array: array.astype(">f8"),
        lambda array: array.astype(numpy.longdouble),
        lambda array: numpy.repeat(array, 2, axis=-1)[..., ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.T.copy().T,
        lambda array: numpy.frombuffer(array.tobytes()).reshape(array.shape),
        lambda array: numpy.ma.masked_array(array, mask=False),
        unaligned,
    ],
)
def test_any_form_of_array_gives_the_same_result(disguise):
    def everything(output, x, noise):
        return [
            lipv.variance(x, *STEP),
            SCHEDULE.variance(x, [0, 555]),
            SCHEDULE.step(output, x, 555, noise=noise, uncond=output, classifier_grad=x),
            SCHEDULE.add_noise(x, noise, 555),
            SCHEDULE.prior_bpd(x),
            *SCHEDULE.loss(output, x, noise, 555, data="continuous"),
        ]

    whole = [(array * 2).round() for array in (OUTPUT, X, NOISE)]
    for result, expected in zip(everything(*map(disguise, whole)), everything(*whole), strict=True):
        assert_array_equal(result, expected)


def test_t_may_be_any_kind_of_integer_or_array():
    expected = SCHEDULE.step(OUTPUT, X, 111, generator=G(0))
    forms = [
        numpy.uint8(111),
        numpy.array(111),
        [111],
        (111, 111),
        111.0,
        numpy.full((2, 1, 1), 111),
    ]
    for t in [*forms, numpy.array([111, 0, 111], numpy.int32)[::2], numpy.full(2, 111, "f4")]:
        assert_array_equal(SCHEDULE.step(OUTPUT, X, t, generator=G(0)), expected)


def test_contiguous_arrays_are_not_copied():
    x, output = lipv.normal((1, 3, 100_000), 1), lipv.normal((1, 6, 100_000), 2, "f2")
    expected = SCHEDULE.step(output, x, 111, generator=G(1))
    output.flags.writeable = False
    tracemalloc.start()
    result = SCHEDULE.step(output, x, 111, generator=G(1), out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result is x and peak < 20_000
    assert_array_equal(x, expected)


def test_out_may_have_any_layout_and_float_type():
    out = numpy.zeros((5, 3, 2), numpy.float32).T
    assert SCHEDULE.step(OUTPUT, X, 111, generator=G(1), out=out) is out
    assert_array_equal(out, SCHEDULE.step(OUTPUT, X, 111, generator=G(1)).astype("f4"))
    assert lipv.variance(X, *STEP, out=out) is out
    assert_array_equal(out, lipv.variance(X, *STEP).astype("f4"))


def test_options_mean_what_they_say():
    def step(output=OUTPUT, x=X, **options):
        return SCHEDULE.step(output, x, 555, **options)

    assert_array_equal(step(temperature=0), SCHEDULE.posterior(OUTPUT, X, 555).mean)
    assert_array_equal(
        step(generator=G(1), uncond=-OUTPUT, guidance_scale=0, temperature=0),
        step(-OUTPUT, temperature=0),
    )
    assert_array_equal(
        step(generator=G(1), prediction=" V-Prediction"),
        step(generator=G(1), prediction="v_prediction"),
    )
    assert_array_equal(
        step(OUTPUT[1:], X[1:], generator=G(0, first_sample=1)), step(generator=G(0))[1:]
    )
    last = step(
        OUTPUT.swapaxes(1, 2), X.swapaxes(1, 2), noise=NOISE.swapaxes(1, 2), channels_last=True
    )
    assert_array_equal(last.swapaxes(1, 2), step(noise=NOISE))
    assert (step() != step()).all()
    assert step(OUTPUT[:0], X[:0]).shape == (0, 3, 5)
    unweighted = SCHEDULE.loss(OUTPUT, X / 3, NOISE, 555, data="Pixels", vb_weight=0)
    assert_array_equal(unweighted.loss, unweighted.mse)
    assert_array_equal(lipv.normal((1, 4), 5, first_sample=2), lipv.normal((3, 4), 5)[2:])


def test_an_option_that_is_changed_in_place_is_read_again():
    scale, threshold = numpy.array(1.0), [0.5, 2]
    for _ in range(2):
        scale += 1
        threshold[0] += 0.2
        assert_array_equal(
            SCHEDULE.posterior(
                OUTPUT, X, 0, uncond=-OUTPUT, guidance_scale=scale, threshold=threshold
            ),
            SCHEDULE.posterior(
                OUTPUT,
                X,
                0,
                uncond=-OUTPUT,
                guidance_scale=float(scale),
                threshold=tuple(threshold),
            ),
        )


def test_the_thread_count_can_be_set():
    lipv.set_num_threads(3)
    assert lipv.num_threads() == 3
    lipv.set_num_threads(0)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: SCHEDULE.step(X, X, 0), "no v channels"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, variance="fixed_small"), "has v channels"),
        (lambda: SCHEDULE.step(OUTPUT.swapaxes(1, 2), X.swapaxes(1, 2), 0), "channels_last=True"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, channels_last=True), "leave channels_last unset"),
        (lambda: SCHEDULE.step(OUTPUT[None], X[None], 0), r"give t the shape \(1, 2\)"),
        (lambda: SCHEDULE.step(OUTPUT, None, 0), "x is None"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, generator=42), r"lipv.Generator\(seed\) once"),
        (
            lambda: SCHEDULE.step(OUTPUT, X, 0, classifier_grad=MASKED),
            "classifier_grad is a masked",
        ),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, out=MASKED), "out is a masked"),
        (lambda: SCHEDULE.step(OUTPUT, X, numpy.ma.masked_equal([0, 111], 0)), "t is a masked"),
        (lambda: SCHEDULE.prior_bpd(list(MASKED)), "x0 is a masked"),
        (lambda: lipv.variance(MASKED, *STEP), "v is a masked"),
        (lambda: SCHEDULE.step(OUTPUT[:1], X, 0), r"\(1, 6, 5\).*\(2, 3, 5\)"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, noise=X.T), r"\(5, 3, 2\).*\(2, 3, 5\)"),
        (lambda: SCHEDULE.step(OUTPUT, X, [0, 0, 0]), r"\(3,\).*\(2, 3, 5\)"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, out=OUTPUT), r"\(2, 6, 5\).*\(2, 3, 5\)"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, out=numpy.broadcast_to(X, X.shape)), "writable"),
        (lambda: SCHEDULE.step(OUTPUT, X, 5), "t is 5"),
        (lambda: SCHEDULE.step(OUTPUT, X, 2**64 + 111), "t is"),
        (lambda: SCHEDULE.step(OUTPUT, X, [0.5, 0]), "whole numbers"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, noise=X, generator=G(0)), "both noise and generator"),
        (lambda: G(-1), "seed is -1"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, clip=0), "clip is 0"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, threshold=0.9), "quantile, max"),
        (lambda: SCHEDULE.step(OUTPUT, X, 0, prediction="eps"), "'epsilon'"),
        (lambda: SCHEDULE.step(OUTPUT, X * 1j, 0), "real numbers"),
        (lambda: SCHEDULE.loss(OUTPUT, X, X, 0, data=None), "'pixels'"),
        (lambda: SCHEDULE.loss(OUTPUT, abs(X).astype("u1"), X, 0, data="pixels"), "127.5"),
        (lambda: SCHEDULE.respace("10\0x"), "in place of a count"),
        (lambda: lipv.Schedule([0.1, 2]), r"betas\[1\]"),
        (lambda: lipv.Schedule.cosine(10**12), "limit"),
        (lambda: lipv.variance(X, 0.2, 0.9, 0.72), "swapped"),
        (lambda: lipv.normal(3, 0, int), "dtype"),
    ],
)
def test_refusals_name_their_cause(call, words):
    with pytest.raises(lipv.Error, match=words):
        call()


def test_no_arguments_crash_the_interpreter():
    rng = random.Random(1)
    junk = [
        None,
        -1,
        0,
        1,
        111,
        2**70,
        0.5,
        float("nan"),
        "x",
        "10",
        [],
        [[]],
        [0, 111],
        [[1], [1, 2]],
        object(),
    ]
    junk += [
        X,
        X[0],
        X[:, :0],
        OUTPUT[:, :0],
        OUTPUT,
        X.astype("f2"),
        X.astype(object),
        numpy.array(1.0),
        (0.5, 2),
    ]
    arrays = {"model_output": OUTPUT, "t": 111, "noise": NOISE}
    calls = [
        (
            SCHEDULE.step,
            {
                **arrays,
                "x": X,
                **dict.fromkeys(["generator", "clip", "threshold", "uncond", "out"]),
            },
        ),
        (SCHEDULE.loss, {**arrays, "x0": X / 3, "data": "pixels", "vb_weight": None, "mask": None}),
        (SCHEDULE.add_noise, {"x0": X, "noise": NOISE, "t": 0}),
        (SCHEDULE.variance, {"v": X, "t": 0}),
        (SCHEDULE.prior_bpd, {"x0": X}),
        (SCHEDULE.respace, {"steps": 5, "spacing": "leading", "offset": 0}),
        (SCHEDULE.at, {"t": 0}),
        (SCHEDULE.keep, {"timesteps": [0]}),
        (lipv.Schedule, {"betas": [0.5]}),
        (
            lipv.variance,
            {"v": X, "beta_t": 0.2, "alpha_bar_t": 0.7, "alpha_bar_prev": 0.9, "out": None},
        ),
        (lipv.normal, {"shape": 3, "seed": 0, "first_sample": 0}),
    ]
    refused = 0
    for _ in range(20000):
        function, good = rng.choice(calls)
        spoiled = {name: copy.copy(rng.choice(junk)) for name in rng.choices(list(good), k=2)}
        try:
            function(**good | spoiled)
        except lipv.Error:
            refused += 1
    assert 10000 < refused < 19500
