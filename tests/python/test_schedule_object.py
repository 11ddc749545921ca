"""Making, reading, copying and storing a Schedule."""

import copy
import pickle
import sys
import weakref

import lipv
import numpy
import pytest
from conftest import ROOT, run
from numpy.testing import assert_array_equal

FULL = lipv.Schedule.linear(1e3)


class Scaled(lipv.Schedule):
    def __init__(self, betas, scale=2):
        super().__init__(numpy.asarray(betas) * scale)
        self.scale = scale


def twins(schedule):
    return pickle.loads(pickle.dumps(schedule)), copy.copy(schedule), copy.deepcopy(schedule)


def assert_same(first, second):
    assert_array_equal(first.timesteps, second.timesteps)
    assert_array_equal(first.at(first.timesteps), second.at(second.timesteps))


def test_schedules_are_made_from_what_people_type():
    assert list(FULL.respace([1, 2]).timesteps) == [999, 500, 0]
    assert len(FULL.respace([20, 15, 10])) == 45 and len(FULL.respace("200,100,50,1")) == 351
    assert list(FULL.respace("0,2").timesteps) == [999, 500]
    assert list(FULL.respace([2, 0, 0, 0]).timesteps) == [249, 0]
    assert list(FULL.respace("2", spacing="Leading", offset=1).timesteps) == [501, 1]
    assert list(FULL.keep({3, 0}).timesteps) == list(FULL.keep(range(0, 4, 3)).timesteps) == [3, 0]


@pytest.mark.parametrize(
    "timesteps",
    [[0, 50, 100, 150], [150, 100, 50, 0], [1, 501, 999], [200, 100, 50, 1], [50, 20, 5]],
)
def test_timesteps_in_place_of_counts_are_sent_to_keep(timesteps):
    with pytest.raises(lipv.Error, match=r"use keep\(\)"):
        FULL.respace(timesteps)


@pytest.mark.parametrize(
    "schedule",
    [
        FULL.respace(10),
        lipv.Schedule([0.1, 0.2, 0.3]).with_zero_terminal_snr().keep([0, 2]),
        lipv.Schedule.sigmoid(9, 0.1, 0.2).respace(4).with_zero_terminal_snr().respace(3),
        lipv.Schedule.scaled_linear(9, 1e-5, 1 / 3)
        .with_zero_terminal_snr()
        .with_zero_terminal_snr(),
        lipv.Schedule.cosine(9),
    ],
)
def test_copies_and_pickles_have_the_same_numbers(schedule):
    for twin in twins(schedule):
        assert_same(twin, schedule)


def test_a_subclass_is_copied_without_running_its_init():
    schedule = Scaled([0.1, 0.2], scale=3)
    for twin in twins(schedule):
        assert (type(twin), twin.scale) == (Scaled, 3)
        assert_same(twin, schedule)
    assert type(schedule.keep([1])) is Scaled


def test_a_derived_schedule_keeps_no_ancestors():
    schedule = lipv.Schedule.linear(1000).respace(250)
    ancestor, size = weakref.ref(schedule), len(pickle.dumps(schedule))
    for _ in range(400):
        schedule = schedule.respace(250)
    assert ancestor() is None and len(pickle.dumps(schedule)) == size
    assert_same(pickle.loads(pickle.dumps(schedule)), FULL.respace(250))


def test_ambiguous_input_is_refused():
    for call, words in [
        (lambda: FULL.respace("1,000"), "thousands"),
        (lambda: lipv.Schedule.linear(500, 1e-4), "give both"),
        (lambda: lipv.Schedule.linear(500, beta_end=0.02), "give both"),
    ]:
        with pytest.raises(lipv.Error, match=words):
            call()


def test_at_gives_arrays_for_an_array():
    t = numpy.array([[5, 999, 5], [0, 1, 7]], numpy.int16)
    table = FULL.at(t)
    assert table.gap.shape == t.shape and table.gap.dtype == numpy.float64
    for place in numpy.ndindex(t.shape):
        assert tuple(column[place] for column in table) == FULL.at(t[place])
    assert FULL.at([]).beta.shape == (0,)
    assert type(FULL.at(numpy.array(5)).beta) is type(FULL.at(5.0).beta) is float
    with pytest.raises(lipv.Error, match="t is 1000"):
        FULL.at([0, 1000])


def test_arrays_need_no_pytorch():
    code = (
        "import sys, lipv; x = lipv.normal((1, 2), 0);"
        "lipv.Schedule.cosine(9).step(x, x[:, :1], 3); lipv.variance(x, 0.2, 0.72, 0.9);"
        "print('torch' in sys.modules)"
    )
    assert run(sys.executable, "-c", code, PYTHONPATH=ROOT / "python") == "False\n"
