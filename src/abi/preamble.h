/*
 * lipv: the learned variance of Improved DDPM, its sampling step and its loss.
 * Generated from src/abi by `make header`. MIT licence.
 *
 * Terms
 *
 *   A diffusion model is trained on clean data, x0, to which a little Gaussian noise has been added
 *   at each of T timesteps. The result at timestep t is x_t, or just x. A step replaces the share
 *   beta of the signal's variance with noise, and alpha_bar is the share that is left after all the
 *   steps so far. A sampler goes the other way, from the highest timestep to the lowest.
 *
 *   A schedule holds the betas and a chain. The chain is the timesteps that a sampler visits: all T
 *   of them, or fewer after respacing. A timestep's previous one is the next lower in the chain.
 *
 *   Each step of a sampler adds noise of some variance, Sigma. It would be beta_tilde if x0 were
 *   known, and beta if x0 were pure noise. A network's output has mean channels, which predict the
 *   noise or x0. It may also have as many channels of v, which places log(Sigma) between those two.
 *   The gap is the distance between them, log(beta / beta_tilde).
 *
 * Every call
 *
 *   Results go into the caller's buffers. A refused call returns a status other than LIPV_OK,
 *   writes nothing, and leaves its reason in lipv_last_error(). No call aborts, even when memory
 *   runs out, and none prints unless it meets a bug in lipv.
 *
 *   A buffer must have as many elements as the call says, and needs only its element's alignment.
 *   A call with no elements succeeds and touches no buffer, so they may all be NULL. An output
 *   may be the very same buffer as an input of its size and type. An output that overlaps a buffer
 *   in any other way is refused.
 *
 *   Arithmetic on arrays follows IEEE 754: a NaN stays in its own element, and overflow gives
 *   infinity. Apart from which NaN it is, a result's bits do not depend on its neighbours, its
 *   position, the SIMD level, the number of threads or how a batch is split. Only thresholding and
 *   averages look at a whole sample, and generated noise goes by an element's place in the batch.
 *
 *   Any thread may call at any time. Your program, the host, may fork, dlclose, flush denormals,
 *   change the rounding mode or trap on floating-point exceptions. Results stay the same, and its
 *   settings are as it left them. Like any maths library, lipv may raise sticky flags such as
 *   "inexact". lipv's threads take none of the host's signals.
 *
 * The simple calls
 *
 *   A call whose name ends in _f64 or _f32 takes only flat arrays and scalars, and so does
 *   lipv_learned_variance. Start with those. None of them allocates memory.
 *
 *   Each has a subroutine for Fortran 77 and R's .C, whose name ends in an underscore. It takes every
 *   argument by reference, and puts the status in INFO. Integers have 32 bits. The letter D or S
 *   gives the precision of the arrays, and real scalars are always DOUBLE PRECISION.
 *
 * Calls over a batch
 *
 *   lipv_batch, lipv_step_args and lipv_loss_args each start from their own init call, which sets
 *   the defaults. Then set the fields that you want. Such a struct may be copied and used again,
 *   but one that no init call made is refused. Later versions only append fields.
 *
 *   Tensors are dense and row-major. Each has batch * sample_size elements of the batch's dtype,
 *   unless its description says otherwise. t points to t_count timesteps: 1 for the whole batch, or
 *   one for each sample. A timestep is always the number that the network is given, from 0 to
 *   T - 1, and never an index into the chain. One that is not in the chain is refused.
 *
 * CUDA (run on an interpreter of its kernels, but not yet on a GPU)
 *
 *   Tensors are device pointers, and the call returns without waiting for the GPU. t may be in host
 *   memory, where it is read before the call returns. It may also be on the device, where a bad
 *   timestep gives NaN for its sample. The first call with a given schedule and options prepares a
 *   kernel and tables, and may wait. So does a call that needs scratch memory on a device without
 *   memory pools. Calls can be captured in a CUDA graph. One that would generate noise is refused
 *   there, since every launch would repeat it: pass noise, and fill that before each launch.
 */
