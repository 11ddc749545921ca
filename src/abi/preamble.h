/*
 * lipv: the learned variance of Improved DDPM, its sampling step and its loss.
 * Generated from src/abi by `make header`. MIT licence.
 *
 * Every call
 *
 *   Results go into the caller's buffers. A refused call returns a status other than LIPV_OK,
 *   writes nothing, and leaves its reason in lipv_last_error(). No call prints or aborts.
 *
 *   A buffer must have as many elements as the call says, and needs only its element's alignment.
 *   A call with no elements succeeds and touches nothing, so its buffers may be NULL. An output
 *   may be exactly an input of the same size and type; any other overlap is refused.
 *
 *   Array values follow IEEE: a NaN stays in its own element, and overflow gives infinity. Apart
 *   from which NaN it is, a result's bits do not depend on its neighbours, its position, the SIMD
 *   level, the number of threads or how a batch is split.
 *
 *   Any thread may call at any time. The host may fork, dlclose, flush denormals, change the
 *   rounding mode or trap on floating-point exceptions: results stay the same, and its settings
 *   are as it left them. Like any maths library, lipv may raise sticky flags such as "inexact".
 *
 * Calls that take a struct
 *
 *   Zero the struct, then set struct_size to its sizeof. A field left at 0 has its default, and
 *   later versions only append fields. These mean the same in each struct that has them:
 *
 *     batch         the number of samples
 *     sample_size   the number of elements in one sample of x, such as C * H * W
 *     dtype         the type of the tensors: LIPV_F32 (default), LIPV_F64, LIPV_F16 or LIPV_BF16
 *     device        LIPV_DEVICE_CPU (default) or LIPV_DEVICE_CUDA
 *     stream        with CUDA, the cudaStream_t or CUstream to queue on; NULL is the default stream
 *     t             the timestep of every sample
 *     t_per_sample  one timestep for each sample, in place of t
 *
 *   Tensors are dense and row-major, with batch * sample_size elements unless said otherwise.
 *   A timestep is always the training timestep, the number that the network is given, counted from
 *   0, also after respacing. One that the schedule does not keep is refused.
 *
 * CUDA (assembled and checked against a mock driver, but not yet run on a GPU)
 *
 *   Tensors are device pointers, and the call returns without waiting for the GPU. t_per_sample
 *   may be in host memory, where it is read before the call returns, or on the device, where a bad
 *   timestep gives NaN for its sample. The first call with a given schedule and options prepares a
 *   kernel and tables. Later ones allocate nothing and can be captured in a CUDA graph.
 */
