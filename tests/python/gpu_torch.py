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
    expected, late = SCHEDULE.step(output, x, t, generator=lipv.Generator(1)), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        late.copy_(x)
        SCHEDULE.step(output, late, t, generator=lipv.Generator(1), out=late)
        SCHEDULE.step(output, x, t, out=x)
        SCHEDULE.step(output, x, t, generator=torch.Generator("cuda"), out=x)
        assert not stream.query()
    stream.synchronize()
    assert torch.equal(late, expected)


def test_calls_can_be_captured_and_replayed_with_new_inputs():
    output, x, noise = inputs("cuda")
    t = torch.tensor(T, device="cuda")
    schedule, doomed = lipv.Schedule.linear(1000), lipv.Schedule.linear(20)
    doomed.variance(x, 3)

    def calls():
        step = schedule.step(output, x, t, noise=noise, threshold=(0.5, 3))
        return [step, *schedule.loss(output, x, noise, T, data="continuous")]

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = calls()
        del doomed
    x *= 2
    t += 1
    graph.replay()
    torch.testing.assert_close(captured, calls(), rtol=0, atol=0)


def test_a_captured_step_gets_fresh_noise_at_each_replay():
    output, x, _ = inputs("cuda")
    SCHEDULE.step(output, x, 505, noise=x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = SCHEDULE.step(output, x, 505)
        with pytest.raises(lipv.Error, match="would repeat"):
            SCHEDULE.step(output, x, 505, generator=lipv.Generator(1))
    graph.replay()
    first = captured.clone()
    graph.replay()
    assert (first != captured).all()


def test_a_capture_refuses_a_history_from_outside_but_no_generator_that_goes_unused():
    (output, x, _), history, generator = inputs("cuda"), lipv.History(), lipv.Generator(1)
    expected = SCHEDULE.step(output, x, 505, sampler="ddim")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = SCHEDULE.step(output, x, 505, sampler="ddim", generator=generator)
        with pytest.raises(lipv.Error, match="History.*CUDA graph"):
            SCHEDULE.step(output, x, 505, sampler="multistep", history=history)
    graph.replay()
    assert torch.equal(captured, expected)


def test_a_step_compiled_into_cuda_graphs_reads_each_timestep_and_draws_afresh():
    output, x, noise = inputs("cuda")

    @torch.compile(mode="reduce-overhead", fullgraph=True)
    def steps(t):
        return SCHEDULE.step(output, x, t, noise=noise), SCHEDULE.step(output, x, 505)

    drawn = set()
    for t in SCHEDULE.timesteps[:5]:
        given, generated = steps(torch.tensor(t, device="cuda"))
        torch.testing.assert_close(given, SCHEDULE.step(output, x, t, noise=noise))
        drawn.add(generated.sum().item())
    assert len(drawn) == 5


def test_the_scalar_variance_and_at_compile_into_cuda_graphs():
    x = inputs("cuda")[1]

    def calls(t):
        return lipv.variance(x * 2, 0.2, 0.72, 0.9) * SCHEDULE.at(t).beta.sum()

    fast = torch.compile(calls, mode="reduce-overhead", fullgraph=True)
    for t in torch.tensor(SCHEDULE.timesteps[:8], device="cuda").view(4, 2):
        torch.testing.assert_close(fast(t), calls(t))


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
    last = SCHEDULE.step(
        output[-1:].cpu(), x[-1:].cpu(), 505, generator=lipv.Generator(3, batch - 1)
    )
    assert torch.equal(SCHEDULE.step(output, x, 505, generator=lipv.Generator(3))[-1:].cpu(), last)
