"""What only CUDA tensors can show. tests/gpu.sh runs these."""

import lipv
import pytest
import torch
from test_torch import SCHEDULE, T, inputs


def test_one_seed_gives_one_noise_on_both_devices():
    assert torch.equal(
        lipv.normal((5, 1001), 9, device="cuda").cpu(), lipv.normal((5, 1001), 9, device="cpu")
    )


def test_work_is_queued_on_the_current_stream_without_waiting():
    output, x, _ = inputs("cuda")
    t = torch.tensor(T, device="cuda")
    expected, late = SCHEDULE.step(output, x, t, seed=1), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        late.copy_(x)
        SCHEDULE.step(output, late, t, seed=1, out=late)
        assert not stream.query()
    stream.synchronize()
    assert torch.equal(late, expected)


def test_calls_can_be_captured_and_replayed_with_new_inputs():
    output, x, noise = inputs("cuda")
    t = torch.tensor(T, device="cuda")
    schedule, doomed = lipv.Schedule.linear(1000), lipv.Schedule.linear(20)
    doomed.variance(x, 3)

    def calls():
        step = schedule.step(output, x, t, seed=1, threshold=(0.5, 3))
        return [step, *schedule.loss(output, x, noise, T, data="continuous")]

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = calls()
        del doomed
    x *= 2
    t += 1
    graph.replay()
    torch.testing.assert_close(captured, calls(), rtol=0, atol=0)


def test_repeated_calls_and_freed_schedules_leave_no_memory_behind():
    output, x, noise = inputs("cuda")
    free = []
    for _ in range(20):
        lipv.Schedule.cosine(100_000).loss(output, x, noise, T, data="pixels")
        free.append(torch.cuda.mem_get_info()[0])
    assert len(set(free[1:])) == 1


def test_more_samples_than_one_launch_holds_and_more_than_2_to_the_31_elements():
    x0 = lipv.normal((200_000, 3), 1, device="cuda")
    torch.testing.assert_close(
        SCHEDULE.prior_bpd(x0).cpu(), SCHEDULE.prior_bpd(x0.cpu()), atol=0, rtol=1e-6
    )
    batch = 2**31 // 1000 + 5
    x = lipv.normal((batch, 1000), 1, torch.bfloat16, device="cuda")
    output = lipv.normal((batch, 2000), 2, torch.bfloat16, device="cuda")
    last = SCHEDULE.step(output[-1:].cpu(), x[-1:].cpu(), 505, seed=3, first_sample=batch - 1)
    assert torch.equal(SCHEDULE.step(output, x, 505, seed=3)[-1:].cpu(), last)


def test_tensors_on_two_devices_are_refused():
    output, x, _ = inputs("cuda")
    with pytest.raises(lipv.Error, match="cpu"):
        SCHEDULE.step(output.cpu(), x, 10)
