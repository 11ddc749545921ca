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

#ifndef LIPV_H
#define LIPV_H 1

#include <stddef.h>
#include <stdint.h>

/* The call succeeded. */
#define LIPV_OK 0

/* A pointer that the call needs is NULL. */
#define LIPV_ERROR_NULL 1

/* A number is outside its range, or is NaN. */
#define LIPV_ERROR_RANGE 2

/* alpha_bar_prev is less than alpha_bar_t. */
#define LIPV_ERROR_SWAPPED 3

/* alpha_bar_prev is 1: a chain's lowest timestep, which needs a schedule. */
#define LIPV_ERROR_FIRST_STEP 4

/* An output overlaps another output, or overlaps an input without being exactly that input. */
#define LIPV_ERROR_OVERLAP 5

/* A buffer is not aligned for its element type. */
#define LIPV_ERROR_ALIGNMENT 6

/* A size overflows, or is past a stated limit. */
#define LIPV_ERROR_TOO_LARGE 7

/* An enumeration has an unknown value. */
#define LIPV_ERROR_ENUM 8

/* A struct has a size that no release has had, or did not come from its own init call. */
#define LIPV_ERROR_STRUCT_SIZE 9

/* Two options contradict each other. */
#define LIPV_ERROR_CONFLICT 10

/* A choice that has no default was not made. */
#define LIPV_ERROR_MISSING 11

/* A spacing is malformed, or cannot give the number of steps that it asks for. */
#define LIPV_ERROR_SPACING 12

/* The schedule does not have this timestep. */
#define LIPV_ERROR_TIMESTEP 13

/* Epsilon prediction at a step that has no signal left. */
#define LIPV_ERROR_ZERO_SNR 14

/* Memory ran out. */
#define LIPV_ERROR_MEMORY 15

/* This processor or GPU lacks what was asked for. */
#define LIPV_ERROR_UNSUPPORTED 16

/* There is no usable CUDA driver or GPU. */
#define LIPV_ERROR_NO_CUDA 17

/* The CUDA driver reported an error. */
#define LIPV_ERROR_CUDA 18

/* A buffer of a CUDA call is not memory of the stream's GPU. */
#define LIPV_ERROR_DEVICE_POINTER 19

/* A bug in lipv. Outputs may be partly written. */
#define LIPV_ERROR_INTERNAL 20

/* SIMD level: the best that the processor has. */
#define LIPV_SIMD_BEST 0

/* SIMD level: NEON on Arm. On x86-64, SSE2 with fused multiply-adds emulated, which is slow. */
#define LIPV_SIMD_BASELINE 1

/* SIMD level: AVX2 with FMA and F16C. */
#define LIPV_SIMD_AVX2 2

/* SIMD level: AVX-512 as in Ice Lake and Zen 4. */
#define LIPV_SIMD_AVX512 3

/* spacing: OpenAI's, as lipv_schedule_respace gives for "250". */
#define LIPV_SPACING_OPENAI 0

/* spacing: the multiples of the smallest integer stride that gives exactly n steps. */
#define LIPV_SPACING_DDIM 1

/* spacing: i * (T div n) + offset, for i from 0 to n - 1. This is the default of diffusers. */
#define LIPV_SPACING_LEADING 2

/* spacing: round(T - i * T / n) - 1. */
#define LIPV_SPACING_TRAILING 3

/* spacing: round(i * (T - 1) / (n - 1)). */
#define LIPV_SPACING_LINSPACE 4

/* spacing: the steps that give the least bound with the fitted variance. It needs lipv_schedule_fit.
 * Both ends are kept, or the highest alone if n is 1. With w = T - n + 1, n * w may be up to 1e7 and
 * n * w * w up to 2e10, which takes a few seconds. */
#define LIPV_SPACING_FITTED 5

/* spacing: round(top * ((i + 0.2) / (n - 0.8))^1.1), or the next free timestep above that, where top
 * is the highest timestep with an alpha_bar of 3e-5 or more. It suits the multistep sampler. */
#define LIPV_SPACING_MULTISTEP 6

/* dtype: float. */
#define LIPV_F32 1

/* dtype: double. */
#define LIPV_F64 2

/* dtype: IEEE half precision. It is storage only: arithmetic is in float. */
#define LIPV_F16 3

/* dtype: bfloat16. It is storage only: arithmetic is in float. */
#define LIPV_BF16 4

/* device: buffers are in host memory, and the work is done when the call returns. */
#define LIPV_DEVICE_CPU 0

/* device: buffers are in GPU memory, and the call queues the work on `stream`. */
#define LIPV_DEVICE_CUDA 1

/* layout: the network's output is [batch, 2C, ...], the C mean channels first. */
#define LIPV_CHANNELS_FIRST 0

/* layout: the network's output is [batch, ..., 2C], the C mean channels first. */
#define LIPV_CHANNELS_LAST 1

/* layout: stored as LIPV_CHANNELS_LAST, but a step generates the noise that it would for
 * LIPV_CHANNELS_FIRST, so its result does not depend on how the tensors are stored. That is slower. */
#define LIPV_CHANNELS_LAST_IN_MEMORY 2

/* prediction: the network predicts the noise. */
#define LIPV_PREDICTION_EPSILON 0

/* prediction: the network predicts x0. */
#define LIPV_PREDICTION_SAMPLE 1

/* prediction: the network predicts sqrt(alpha_bar) * noise - sqrt(1 - alpha_bar) * x0. */
#define LIPV_PREDICTION_V 2

/* variance: the network gives v. */
#define LIPV_VARIANCE_LEARNED_RANGE 0

/* variance: beta_tilde. The network's output has no v channels. */
#define LIPV_VARIANCE_FIXED_SMALL 1

/* variance: beta. The network's output has no v channels. Samples are grainy at few steps. */
#define LIPV_VARIANCE_FIXED_LARGE 2

/* variance: beta_tilde + mean_x0^2 * error(t), which gives the least bound. It needs
 * lipv_schedule_fit. The network's output has no v channels. */
#define LIPV_VARIANCE_FITTED 3

/* sampler: the paper's, which adds noise of the learned, fixed or fitted variance. */
#define LIPV_SAMPLER_DDPM 0

/* sampler: DDIM. Like the next, it uses no v, and `variance` only says whether there are v channels. */
#define LIPV_SAMPLER_DDIM 1

/* sampler: DDIM made second-order by previous_x0. It needs the fewest steps. */
#define LIPV_SAMPLER_MULTISTEP 2

/* objective: mse + vb_weight * vb, with the gradient of vb reaching v only. */
#define LIPV_OBJECTIVE_HYBRID 0

/* objective: vb alone, with its gradient reaching the mean channels and v. */
#define LIPV_OBJECTIVE_VLB 1

/* data: 8-bit values scaled to [-1, 1]. A sample with an |x0| above LIPV_LARGEST_PIXEL was not
 * scaled, so its loss, mse and vb are NaN, and so are that element's gradients. */
#define LIPV_DATA_PIXELS 1

/* data: real numbers, such as latents. */
#define LIPV_DATA_CONTINUOUS 2

/* data: the likelihood of LIPV_DATA_PIXELS on any values, as DiT and MAR apply it to latents. */
#define LIPV_DATA_UNCHECKED_PIXELS 3

/* vb_weight: the chain's length / 1000, which is the paper's 0.001 on the sum over all steps.
 * This constant is only a marker: a number that a float holds exactly, and that no one would compute. */
#define LIPV_PAPER_VB_WEIGHT -1073741824

/* The largest |x0| that counts as a pixel. It allows for bicubic resizing, which can reach 1.89. */
#define LIPV_LARGEST_PIXEL 2

/* The most training steps that a schedule may have. Each kept step takes about 250 bytes. */
#define LIPV_MAX_STEPS 10000000

/* The numbers in each row of lipv_schedule_table. */
#define LIPV_TABLE_COLUMNS 23

/* A chain of timesteps with its tables. It never changes, and threads may share it.
 *
 * A function with a `lipv_schedule **out` stores a new schedule there, which the caller frees
 * with lipv_schedule_free. Those that derive one from another leave the other as it is, and the
 * two may be freed in any order. */
typedef struct lipv_schedule lipv_schedule;

/* `LIPV_OK`, or why a call was refused. The numbers never change. */
typedef int32_t lipv_status;

/* The numbers of one step, for callers with kernels of their own. */
typedef struct lipv_coefficients {
  /* Set this to sizeof(lipv_coefficients) before the call. */
  size_t struct_size;
  /* 1 - alpha_bar / alpha_bar_prev. */
  double beta;
  double alpha_bar;
  /* alpha_bar at the previous timestep, or 1 at the chain's lowest timestep. */
  double alpha_bar_prev;
  /* (1 - alpha_bar_prev) / (1 - alpha_bar) * beta, which is 0 at the chain's lowest timestep. */
  double beta_tilde;
  /* The posterior mean is mean_x0 * x0 + mean_x * x. */
  double mean_x0;
  double mean_x;
  /* log(Sigma) at v = -1. This is log(beta_tilde), except at the lowest timestep: see
   * lipv_variance_at. */
  double min_log_variance;
  /* log(beta) - min_log_variance, without the cancellation of that subtraction. */
  double gap;
} lipv_coefficients;

/* A function of the host's that runs work(data) on up to `threads` threads, and returns when all of
 * them are done. flags is 0.
 *
 * This is the signature of GOMP_parallel, which the OpenMP runtimes of GCC, LLVM and Intel export. */
typedef void (*lipv_parallel)(void (*work)(void *data), void *data, uint32_t threads, uint32_t flags);

/* The shape and type of a call's tensors, and where it runs. Start one with lipv_batch_init. */
typedef struct lipv_batch {
  /* The init call sets these two. Leave them as they are. */
  size_t struct_size;
  uint64_t struct_tag;
  /* The number of samples. */
  size_t batch;
  /* The number of elements in one sample of x, such as C * H * W. */
  size_t sample_size;
  /* LIPV_F32, LIPV_F64, LIPV_F16 or LIPV_BF16. */
  int32_t dtype;
  /* LIPV_DEVICE_CPU, which is the default, or LIPV_DEVICE_CUDA. */
  int32_t device;
  /* With CUDA, the cudaStream_t or CUstream to queue on. NULL is the legacy default stream. */
  void *stream;
  /* If this is set, large calls run on the host's threads in place of lipv's. That is much faster
   * just after a network has run on them, because they are awake. Each needs 128 KiB of stack. A
   * child forked after lipv was loaded ignores this, since its parent's threads are gone. */
  lipv_parallel parallel;
  /* The most threads that the call uses, which is also the number that `parallel` is asked for.
   * Without `parallel`, 0 means lipv_num_threads().
   * A limit from lipv_set_num_threads or LIPV_NUM_THREADS still holds. */
  size_t threads;
} lipv_batch;

/* The state of lipv's noise. Start one as {.seed = 42}, and copy it to save its place.
 *
 * Each value depends only on these three numbers, the timestep, the sample's place in the batch
 * and the element's place in the sample. It has the precision of a float in every dtype, and is at
 * most 6.67 in size. A sample may have up to 2^34 elements.
 *
 * Threads may share a generator. Each call gets its own draw, in the order in which they arrive. */
typedef struct lipv_generator {
  /* Any value, 0 included. */
  uint64_t seed;
  /* Each call that is given the generator and succeeds adds 1, even if it has no samples or
   * needs no noise. So noise never repeats, and the shards of a batch stay in step. */
  uint64_t draws;
  /* When a batch is split into shards, this is the place of this shard's first sample in the whole.
   * The shards then get the noise that the whole batch would. */
  uint64_t first_sample;
} lipv_generator;

/* The tensors and options of lipv_step. Start one with lipv_step_init. It needs model_output,
 * model_output_size, x, an output, and for x_prev either generator or noise. */
typedef struct lipv_step_args {
  /* The init call sets these two. Leave them as they are. */
  size_t struct_size;
  uint64_t struct_tag;
  /* The network's raw output. It has twice the elements of x, as `layout` says, unless `v` is
   * set or the variance is fixed. */
  const void *model_output;
  /* The number of elements that the network wrote there. A wrong number is refused. */
  size_t model_output_size;
  /* The v channels, if they are in a buffer of their own. */
  const void *v;
  /* The type of model_output, v and uncond. 0 means the batch's dtype. Beside LIPV_F32 it may be
   * a half type. */
  int32_t model_dtype;
  /* One of LIPV_CHANNELS_*. The default is channels first. */
  int32_t layout;
  /* With channels last, the number of channels of x. Otherwise 0. */
  size_t channels;
  /* One of LIPV_PREDICTION_*. The default is epsilon. */
  int32_t prediction;
  /* One of LIPV_VARIANCE_*. The default is the learned one. */
  int32_t variance;
  /* If this is above 0, the predicted x0 is clamped to [-clip, clip]. Use 1 for pixels. The
   * default, 0, suits latents. */
  double clip;
  /* The samples at timestep t. */
  const void *x;
  /* Receives the samples at the previous timestep, unless NULL. It may be x. */
  void *x_prev;
  /* Receives x_prev before its noise is added, unless NULL. */
  void *mean;
  /* Receives log(Sigma), unless NULL. Only the paper's sampler has one. */
  void *log_variance;
  /* Receives the predicted x0 after clipping or thresholding, unless NULL. */
  void *x0;
  /* The caller's standard normal noise. */
  const void *noise;
  /* Set this in place of noise, and lipv generates the noise. The call advances it. */
  struct lipv_generator *generator;
  /* Scales the noise. The default is 1. At 0 there is none, so no generator or noise is needed.
   * But samples then lose nearly all their spread: to sample without noise, use DDIM or multistep. */
  double temperature;
  /* Dynamic thresholding, in place of clip: x0 becomes clamp(x0, -s, s) / s, where s is this
   * quantile of the sample's |x0|, clamped to [1, threshold_max]. It is in (0, 1]. An x0 that is
   * not finite counts as 0 in the quantile. Leave both at 0 for no thresholding. */
  double threshold_quantile;
  /* With thresholding, this must be at least 1. It may be infinite. */
  double threshold_max;
  /* Classifier-free guidance: the unconditional output, laid out as model_output. The mean
   * channels become uncond + guidance_scale * (model_output - uncond). Its v is not used. */
  const void *uncond;
  /* The default is 1. */
  double guidance_scale;
  /* Classifier guidance, in the shape of x. The paper's sampler moves the mean by Sigma times this.
   * The others move x0, after its clipping, by (1 - alpha_bar) / sqrt(alpha_bar) times this. */
  const void *classifier_grad;
  /* One of LIPV_SAMPLER_*. The default is the paper's. */
  int32_t sampler;
  /* Leave this at 0. */
  int32_t reserved;
  /* How much new noise DDIM and multistep add: eta * sqrt(beta_tilde), up to all the noise that
   * x_prev has. At the default, 0, no generator or noise is needed. */
  double eta;
  /* For multistep, the x0 that the call at the chain's next higher timestep wrote for these same
   * samples. It may be the same buffer as x0. lipv cannot tell where it came from, so pass NULL at
   * the first step of each run, also one that starts part of the way down, and after skipping or
   * repeating a step. If only some samples are starting, fill theirs with NaN, which means none.
   * The other samplers ignore it. */
  const void *previous_x0;
} lipv_step_args;

/* The tensors and options of lipv_loss. Start one with lipv_loss_init. It needs model_output,
 * model_output_size, x0, noise, data and an output.
 *
 * weights, mse_weights, loss, mse and vb have one value for each sample: a double if the batch's
 * dtype is LIPV_F64, and otherwise a float. */
typedef struct lipv_loss_args {
  /* The init call sets these two. Leave them as they are. */
  size_t struct_size;
  uint64_t struct_tag;
  /* The network's output for the x_t that lipv_add_noise makes of x0 and noise. This and the
   * next seven fields are as in lipv_step_args. */
  const void *model_output;
  size_t model_output_size;
  const void *v;
  int32_t model_dtype;
  int32_t layout;
  size_t channels;
  int32_t prediction;
  int32_t variance;
  /* Clipping changes vb only. OpenAI's code trains without it, and reports bits per dimension with
   * a clip of 1. */
  double clip;
  /* The clean data. */
  const void *x0;
  /* The standard normal noise that x_t was made with. */
  const void *noise;
  /* One of LIPV_DATA_*. There is no default. */
  int32_t data;
  /* One of LIPV_OBJECTIVE_*. The default is hybrid. */
  int32_t objective;
  /* The weight of vb in the hybrid objective. The default is LIPV_PAPER_VB_WEIGHT. */
  double vb_weight;
  /* Each sample's factor in the gradients, or NULL for 1. loss, mse and vb are never weighted. */
  const void *weights;
  /* Each sample's factor for mse alone, as P2 and min-SNR weighting need, unless NULL. It
   * replaces the usual one, which is `weights` in the hybrid objective and 0 in vlb. */
  const void *mse_weights;
  /* How much each element counts, in the shape and type of x0, unless NULL. A sample's averages
   * become sum(mask * term) / sum(mask). Where it is 0 nothing counts, not even a NaN, and a
   * sample with no other value gives 0. A negative value gives NaN for its sample. */
  const void *mask;
  /* Receives each sample's objective, unless NULL. */
  void *loss;
  /* Receives each sample's mean squared error, unless NULL. */
  void *mse;
  /* Receives each sample's term of the variational bound in bits per dimension, unless NULL. */
  void *vb;
  /* Receives the gradient of the sum of weights * loss by model_output, in its layout and type,
   * unless NULL. It may be model_output. */
  void *grad;
  /* Receives the gradient by v, unless NULL. Only for a v in a buffer of its own. */
  void *grad_v;
  /* Receive the gradients by x0 and by noise, with model_output held fixed, unless NULL. They
   * serve to train an encoder of x0 together with the network. */
  void *grad_x0;
  void *grad_noise;
} lipv_loss_args;

#ifdef __cplusplus
extern "C" {
#endif /* __cplusplus */

/* Writes Sigma for each of the n values of v, rounded to 6 decimal places.
 *
 *     beta_tilde = (1 - alpha_bar_prev) / (1 - alpha_bar_t) * beta_t
 *     f          = (v + 1) / 2
 *     Sigma      = exp(f * log(beta_t) + (1 - f) * log(beta_tilde))
 *
 * The result is exactly what Python computes for these lines and round(Sigma, 6). v is never
 * clamped, and out may be v.
 *
 * beta_t must be in (0, 1], and alpha_bar_t in [0, 1). alpha_bar_prev, which is alpha_bar at the
 * previous timestep, must be in (0, 1) and at least alpha_bar_t. The three need not agree exactly
 * with each other. At a chain's lowest timestep, where alpha_bar_prev is 1, use lipv_variance_at. */
lipv_status lipv_learned_variance(const double *v,
                                  size_t n,
                                  double beta_t,
                                  double alpha_bar_t,
                                  double alpha_bar_prev,
                                  double *out);

/* The same as lipv_learned_variance, but not rounded. It is within 4 + 2 |v| gap units in the last
 * place of the exact value. Use this for sampling: a variance can be 5e-6 or less, of which 6
 * decimals keep one digit at most. */
lipv_status lipv_variance_f64(const double *v,
                              size_t n,
                              double beta_t,
                              double alpha_bar_t,
                              double alpha_bar_prev,
                              double *out);

/* The same as lipv_variance_f64 for floats, with the bound in a float's last place. The scalars
 * stay doubles, because 1 - alpha_bar_prev would have few digits in a float. */
lipv_status lipv_variance_f32(const float *v,
                              size_t n,
                              double beta_t,
                              double alpha_bar_t,
                              double alpha_bar_prev,
                              float *out);

/* Takes the paper's sampling step, for a program that keeps its own schedule. epsilon and v are the
 * two halves of the network's output for x. Each array has n elements, and x_prev may be x.
 *
 *     beta_t = 1 - alpha_bar_t / alpha_bar_prev
 *     x0     = (x - sqrt(1 - alpha_bar_t) * epsilon) / sqrt(alpha_bar_t), within [-clip, clip]
 *     x_prev = the posterior's mean for x0 and x, plus sqrt(Sigma) * noise
 *
 * alpha_bar_t must be in (0, 1). alpha_bar_prev is that of the timestep which the sampler visits
 * next, so it is no smaller, and at the last step it is 1. There x_prev is x0, and noise is not read
 * and may be NULL. A clip of 0 means none: use 1 for pixels.
 *
 * This is lipv_step with its defaults, and it differs only by the rounding of the two scalars. */
lipv_status lipv_step_f64(const double *epsilon,
                          const double *v,
                          const double *x,
                          const double *noise,
                          size_t n,
                          double alpha_bar_t,
                          double alpha_bar_prev,
                          double clip,
                          double *x_prev);

/* The same as lipv_step_f64 for arrays of floats. The scalars stay doubles. */
lipv_status lipv_step_f32(const float *epsilon,
                          const float *v,
                          const float *x,
                          const float *noise,
                          size_t n,
                          double alpha_bar_t,
                          double alpha_bar_prev,
                          double clip,
                          float *x_prev);

/* Writes n standard normal numbers, which depend only on seed and draw. Give each call of a run
 * another draw, such as the number of its step, or it repeats the same noise.
 *
 * They are what lipv_normal gives one sample, from a generator with this seed and number of draws. */
lipv_status lipv_normal_f64(uint64_t seed, uint64_t draw, size_t n, double *out);

/* The same numbers as lipv_normal_f64 gives, as floats. */
lipv_status lipv_normal_f32(uint64_t seed, uint64_t draw, size_t n, float *out);

/* CALL LIPV_DROUND(V, N, BETA, ABAR, APREV, OUT, INFO) is lipv_learned_variance. */
void lipv_dround_(const double *v,
                  const int32_t *n,
                  const double *beta,
                  const double *abar,
                  const double *aprev,
                  double *out,
                  lipv_status *info);

/* CALL LIPV_DVAR(V, N, BETA, ABAR, APREV, OUT, INFO) is lipv_variance_f64. */
void lipv_dvar_(const double *v,
                const int32_t *n,
                const double *beta,
                const double *abar,
                const double *aprev,
                double *out,
                lipv_status *info);

/* LIPV_SVAR is lipv_variance_f32. */
void lipv_svar_(const float *v,
                const int32_t *n,
                const double *beta,
                const double *abar,
                const double *aprev,
                float *out,
                lipv_status *info);

/* CALL LIPV_DSTEP(EPS, V, X, NOISE, N, ABAR, APREV, CLIP, XPREV, INFO) is lipv_step_f64. */
void lipv_dstep_(const double *eps,
                 const double *v,
                 const double *x,
                 const double *noise,
                 const int32_t *n,
                 const double *abar,
                 const double *aprev,
                 const double *clip,
                 double *xprev,
                 lipv_status *info);

/* LIPV_SSTEP is lipv_step_f32. */
void lipv_sstep_(const float *eps,
                 const float *v,
                 const float *x,
                 const float *noise,
                 const int32_t *n,
                 const double *abar,
                 const double *aprev,
                 const double *clip,
                 float *xprev,
                 lipv_status *info);

/* CALL LIPV_DRANDN(SEED, DRAW, N, OUT, INFO) is lipv_normal_f64. A negative SEED or DRAW is
 * converted as C would convert it. */
void lipv_drandn_(const int32_t *seed,
                  const int32_t *draw,
                  const int32_t *n,
                  double *out,
                  lipv_status *info);

/* LIPV_SRANDN is lipv_normal_f32. */
void lipv_srandn_(const int32_t *seed,
                  const int32_t *draw,
                  const int32_t *n,
                  float *out,
                  lipv_status *info);

/* Makes a schedule of the caller's betas. Each must be in (0, 1], and only the last may be 1. */
lipv_status lipv_schedule_from_betas(const double *betas, size_t steps, struct lipv_schedule **out);

/* Makes a schedule whose betas are evenly spaced from beta_start to beta_end. 0 for both means
 * OpenAI's defaults: 1e-4 and 0.02, each times 1000 / steps. 0 for only one is refused. */
lipv_status lipv_schedule_linear(size_t steps,
                                 double beta_start,
                                 double beta_end,
                                 struct lipv_schedule **out);

/* Makes a schedule whose betas have square roots that are evenly spaced. */
lipv_status lipv_schedule_scaled_linear(size_t steps,
                                        double beta_start,
                                        double beta_end,
                                        struct lipv_schedule **out);

/* Makes a schedule whose betas are beta_start + (beta_end - beta_start) * sigmoid(u), with u evenly
 * spaced over [-6, 6]. */
lipv_status lipv_schedule_sigmoid(size_t steps,
                                  double beta_start,
                                  double beta_end,
                                  struct lipv_schedule **out);

/* Makes the cosine schedule of Improved DDPM, which diffusers calls squaredcos_cap_v2. */
lipv_status lipv_schedule_cosine(size_t steps, struct lipv_schedule **out);

/* Makes a schedule with the same chain, whose highest training step has no signal left. For that,
 * sqrt(alpha_bar) is shifted and scaled so that it is 0 at timestep T - 1 and unchanged at 0. */
lipv_status lipv_schedule_with_zero_terminal_snr(const struct lipv_schedule *schedule,
                                                 struct lipv_schedule **out);

/* Makes a schedule with a shorter chain. `spacing` is written as in OpenAI's code: a count such as
 * "250", a count for each equal section of the T steps such as "10,15,20", or "ddim25". Letter case
 * and spaces between the parts do not matter, except that text which could be one number with a
 * thousands separator, such as "1,000", is refused unless its commas have spaces after them.
 *
 * The betas are recomputed between the kept steps. Like the next two functions, this chooses
 * among all the training steps, also when `schedule` is already respaced. */
lipv_status lipv_schedule_respace(const struct lipv_schedule *schedule,
                                  const char *spacing,
                                  struct lipv_schedule **out);

/* Makes a schedule whose chain has exactly n steps, chosen by one of LIPV_SPACING_*. offset must be
 * 0 unless the spacing is LIPV_SPACING_LEADING. */
lipv_status lipv_schedule_respace_n(const struct lipv_schedule *schedule,
                                    size_t n,
                                    int32_t spacing,
                                    int64_t offset,
                                    struct lipv_schedule **out);

/* Makes a schedule whose chain is the n listed timesteps. They may be in any order, but must differ. */
lipv_status lipv_schedule_keep(const struct lipv_schedule *schedule,
                               const int64_t *timesteps,
                               size_t n,
                               struct lipv_schedule **out);

/* Makes a schedule with the same chain, which also knows a network's errors. LIPV_VARIANCE_FITTED
 * and LIPV_SPACING_FITTED need those. They suit a network that has no v channels.
 *
 * errors[i] is the mean squared error of the predicted x0 at timesteps[i], with the clipping that
 * will be used. Each must be positive, and at most 1e100. The n timesteps may be any training steps,
 * in any order, but must differ. A few dozen are enough: the error's logarithm is interpolated
 * between them, and constant outside them. Respacing keeps the errors. Zero terminal SNR changes the
 * noise levels, and so drops them. */
lipv_status lipv_schedule_fit(const struct lipv_schedule *schedule,
                              const int64_t *timesteps,
                              const double *errors,
                              size_t n,
                              struct lipv_schedule **out);

/* Frees a schedule, and does nothing with NULL. No call may still be using it, and no CUDA graph
 * that was captured with it may run again. It waits for queued CUDA work that needs it. */
void lipv_schedule_free(struct lipv_schedule *schedule);

/* Returns the number of steps in the chain, or 0 for NULL. */
size_t lipv_schedule_length(const struct lipv_schedule *schedule);

/* Writes the chain's timesteps in sampling order, from high to low. `capacity` is the room in
 * `out`, and must be at least the schedule's length. */
lipv_status lipv_schedule_timesteps(const struct lipv_schedule *schedule,
                                    int64_t *out,
                                    size_t capacity);

/* Fills in the numbers of the step at timestep t. */
lipv_status lipv_schedule_at(const struct lipv_schedule *schedule,
                             int64_t t,
                             struct lipv_coefficients *out);

/* Writes a row of LIPV_TABLE_COLUMNS numbers for each step, in sampling order. `capacity` is the
 * number of rows that `out` has room for. With a = alpha_bar and p = alpha_bar_prev, the columns are:
 *
 *     0 to 7    those of lipv_coefficients, from beta to gap
 *     8 to 12   sqrt(a), sqrt(1 - a), sqrt(p), sqrt(1 - p) and sqrt(beta_tilde)
 *     13        1 / sqrt(a), or NaN where a step refuses to divide by that even in doubles
 *     14        1 at the chain's lowest timestep, and otherwise 0
 *     15        the multistep sampler's factor on x0 - previous_x0
 *     16        -log(1 - a) - a
 *     17 to 19  gap / 2, log(Sigma) at v = 0, and mean_x0 / sqrt(Sigma at v = -1)
 *     20 to 22  the same three with the fitted variance as Sigma at v = 1, or NaN without a fit */
lipv_status lipv_schedule_table(const struct lipv_schedule *schedule,
                                double *out,
                                size_t capacity);

/* Describes `samples` samples of `sample_size` elements each, on the CPU. struct_size is
 * sizeof(lipv_batch). */
lipv_status lipv_batch_init(struct lipv_batch *batch,
                            size_t struct_size,
                            int32_t dtype,
                            size_t samples,
                            size_t sample_size);

/* Sets every option to its default, and every tensor to NULL. struct_size is sizeof(lipv_step_args). */
lipv_status lipv_step_init(struct lipv_step_args *args,
                           size_t struct_size);

/* Sets every option to its default, and every tensor to NULL. struct_size is sizeof(lipv_loss_args). */
lipv_status lipv_loss_init(struct lipv_loss_args *args,
                           size_t struct_size);

/* Writes the learned variance Sigma, its logarithm or both, from the network's v channels alone.
 * Either output may be NULL.
 *
 * At the chain's lowest timestep beta_tilde is 0. As in OpenAI's code the next step's stands in for
 * it, or beta in a chain of one step. */
lipv_status lipv_variance_at(const struct lipv_schedule *schedule,
                             const struct lipv_batch *batch,
                             const int64_t *t,
                             size_t t_count,
                             const void *v,
                             void *variance,
                             void *log_variance);

/* Fills `out` with standard normal noise, such as the x that sampling starts from. */
lipv_status lipv_normal(const struct lipv_batch *batch,
                        struct lipv_generator *generator,
                        void *out);

/* Takes one step of a sampler, from x and the network's output to x at the previous timestep:
 *
 *     x_prev = mean + temperature * sqrt(Sigma) * noise
 *
 * DDIM and multistep have another mean, and eta^2 * beta_tilde in place of Sigma. No noise is added
 * at the chain's lowest timestep, which a sampler takes last. */
lipv_status lipv_step(const struct lipv_schedule *schedule,
                      const struct lipv_batch *batch,
                      const int64_t *t,
                      size_t t_count,
                      const struct lipv_step_args *args);

/* Noises clean data to timestep t: x_t = sqrt(alpha_bar) * x0 + sqrt(1 - alpha_bar) * noise. */
lipv_status lipv_add_noise(const struct lipv_schedule *schedule,
                           const struct lipv_batch *batch,
                           const int64_t *t,
                           size_t t_count,
                           const void *x0,
                           const void *noise,
                           void *x_t);

/* Computes the training loss of each sample, and its gradients, in one pass.
 *
 * The loss has two terms. mse is the mean squared error of the mean channels. vb is this
 * timestep's term of the variational bound: the KL divergence of the network's step from the true
 * one, or at the chain's lowest timestep the negative log likelihood of x0.
 *
 * A v that is far too large or small makes vb and its gradient huge or infinite. But a finite v
 * never makes a result NaN, and a weight of 0 gives 0 even against infinity. A pixel's probability
 * is never taken to be less than 1e-12, and has no gradient at that floor. */
lipv_status lipv_loss(const struct lipv_schedule *schedule,
                      const struct lipv_batch *batch,
                      const int64_t *t,
                      size_t t_count,
                      const struct lipv_loss_args *args);

/* Computes the bound's prior term in bits per dimension: the KL divergence of x at the chain's
 * highest timestep from a standard normal. The whole bound is this plus vb at every timestep.
 *
 * `out` receives one value for each sample: a double if dtype is LIPV_F64, and otherwise a float. */
lipv_status lipv_prior_bpd(const struct lipv_schedule *schedule,
                           const struct lipv_batch *batch,
                           const void *x0,
                           void *out);

/* Returns the version, such as "1.2.3", as static text. */
const char *lipv_version(void);

/* Returns what a status means, as static text. Any integer may be passed. */
const char *lipv_status_string(lipv_status status);

/* Returns the reason for this thread's last refused call, or "" if there has been none. A success
 * does not clear it. The text belongs to the thread, and its next refusal replaces it. Up to 4,096
 * living threads can each hold one. */
const char *lipv_last_error(void);

/* Limits the threads of every call, the caller's included, for the whole process.
 *
 * n is from 0 to 1024. With 1, no thread is ever started. 0 restores the default, which is the
 * environment variable LIPV_NUM_THREADS if that is set. Otherwise it is the number of cores that
 * the caller may use, but no more than OMP_NUM_THREADS.
 *
 * A call wakes lipv's threads only if it has about 100 microseconds of work or more. It uses the
 * host's (see lipv_batch) from about 10. */
lipv_status lipv_set_num_threads(int32_t n);

/* Returns the most threads that a call uses, unless its batch gives a number. */
int32_t lipv_num_threads(void);

/* Sets the SIMD level, one of LIPV_SIMD_*, for the whole process. Results do not depend on it.
 * A level that the processor lacks is refused with LIPV_ERROR_UNSUPPORTED. */
lipv_status lipv_set_simd_level(int32_t level);

/* Returns the SIMD level in use: LIPV_SIMD_BASELINE, LIPV_SIMD_AVX2 or LIPV_SIMD_AVX512. */
int32_t lipv_simd_level(void);

#ifdef __cplusplus
}  /* extern "C" */
#endif  /* __cplusplus */

#endif  /* LIPV_H */
