"""Forks, interrupts and imports on other threads. Each needs an interpreter of its own."""

import sys

from conftest import ROOT, run

START = """
import lipv, os, signal, sys, threading, time
signal.alarm(200)
schedule = lipv.Schedule.cosine(9)

def step(x, **options):
    return schedule.step(x, x, 5, variance="fixed_small", **options)

def in_a_child(check):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(not check()))
    assert os.waitpid(child, 0)[1] == 0
"""


def succeeds(code):
    return (
        run(sys.executable, "-c", f"{START}{code}print('ok')", PYTHONPATH=ROOT / "python") == "ok\n"
    )


def test_arrays_while_pytorch_is_imported_and_then_an_interrupted_first_call():
    assert succeeds("""
x, generator = lipv.normal((1, 4), 1), lipv.Generator(1)
(importer := threading.Thread(target=__import__, args=["torch"])).start()
while importer.is_alive():
    step(x), step(x.tolist(), generator=generator), lipv.variance(x, 0.2, 0.72, 0.9)
    lipv.normal(3, generator), lipv.Schedule.cosine(9).at(3)
    time.sleep(0.001)
import torch
assert "lipv.torch" not in sys.modules

def interrupt(frame, event, _):
    global countdown
    if frame.f_code.co_name == "define" and "lipv" in frame.f_code.co_filename:
        if event == "return" and (countdown := countdown - 1) == 0:
            raise KeyboardInterrupt

for countdown in 1, 2, 4, 9:
    sys.setprofile(interrupt)
    try:
        step(torch.ones(1, 4))
    except KeyboardInterrupt:
        continue
    raise AssertionError("the first call was not interrupted")
before = set(sys.modules)
step(torch.ones(1, 4, requires_grad=True), generator=generator)
assert all(name.startswith("lipv.") for name in set(sys.modules) - before)
assert torch.ops.lipv.at(torch.tensor(3), "cosine 9")[0] == schedule.at(3).beta
""")


def test_a_child_steps_whatever_its_parent_s_threads_were_doing_at_the_fork():
    assert succeeds("""
import torch
torch.set_num_threads(2)
large, small, shared = torch.ones(4, 2**16), torch.ones(1, 4), lipv.Generator(1)

def draw():
    while not done.is_set():
        step(small, generator=torch.Generator()), step(large, generator=shared)

done = threading.Event()
(drawer := threading.Thread(target=draw, daemon=True)).start()
while "lipv.torch" not in sys.modules:
    time.sleep(0)
in_a_child(lambda: step(small, generator=shared).isfinite().all())

expected = step(large, noise=large).numpy()
for _ in range(10):
    in_a_child(lambda: step(small, generator=shared).isfinite().all())
    in_a_child(lambda: (step(large, noise=large).numpy() == expected).all())
done.set()
drawer.join()
""")
