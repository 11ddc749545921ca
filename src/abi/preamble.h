/*
 * lipv: the learned variance of Improved DDPM, its sampling step and its loss.
 * Generated from src/abi by `make header`. MIT licence.
 *
 * Every call
 *
 *   Results go into the caller's buffers. A refused call returns a status other than LIPV_OK,
 *   writes nothing, and leaves its reason in lipv_last_error(). No call prints or aborts,
 *   even when memory runs out.
 *
 *   A buffer must have as many elements as the call says, and needs only its element's alignment.
 *   A call with no elements succeeds and touches nothing, so its buffers may be NULL. An output
 *   may be exactly an input of the same size and type. Any other overlap of buffers is refused.
 *
 *   Array values follow IEEE: a NaN stays in its own element, and overflow gives infinity. Apart
 *   from which NaN it is, a result's bits do not depend on its neighbours, its position, the SIMD
 *   level, the number of threads or how a batch is split.
 *
 *   Any thread may call at any time. The host may fork, dlclose, flush denormals, change the
 *   rounding mode or trap on floating-point exceptions: results stay the same, and its settings
 *   are as it left them. Like any maths library, lipv may raise sticky flags such as "inexact".
 *   Its threads take none of the host's signals.
 *
 * Calls over a batch
 *
 *   lipv_batch, lipv_step_args and lipv_loss_args each start from their own init call, which sets
 *   the defaults. Then set the fields that you want. Such a struct may be copied and used again,
 *   but one that no init call made is refused. Later versions only append fields.
 *
 *   Tensors are dense and row-major, with batch * sample_size elements of the batch's dtype unless
 *   said otherwise. t points to t_count timesteps: 1 for the whole batch, or one for each sample.
 *   A timestep is always the training timestep, the number that the network is given, counted from
 *   0, also after respacing. One that the schedule does not keep is refused.
 *
 * CUDA (run on an interpreter of its kernels, but not yet on a GPU)
 *
 *   Tensors are device pointers, and the call returns without waiting for the GPU. t may be in host
 *   memory, where it is read before the call returns, or on the device, where a bad timestep gives
 *   NaN for its sample. The first call with a given schedule and options prepares a kernel and
 *   tables, and may wait. Calls can be captured in a CUDA graph, which repeats the generated noise
 *   that it captured.
 */
