//! The constants of the options.

/// SIMD level: the best that the processor has.
pub const LIPV_SIMD_BEST: i32 = 0;
/// SIMD level: NEON on Arm. On x86-64, SSE2 with fused multiply-adds emulated, which is slow.
pub const LIPV_SIMD_BASELINE: i32 = 1;
/// SIMD level: AVX2 with FMA and F16C.
pub const LIPV_SIMD_AVX2: i32 = 2;
/// SIMD level: AVX-512 as in Ice Lake and Zen 4.
pub const LIPV_SIMD_AVX512: i32 = 3;

/// spacing: OpenAI's, as lipv_schedule_respace gives for "250".
pub const LIPV_SPACING_OPENAI: i32 = 0;
/// spacing: the multiples of the smallest integer stride that gives exactly n steps.
pub const LIPV_SPACING_DDIM: i32 = 1;
/// spacing: i * (T div n) + offset, for i from 0 to n - 1. This is the default of diffusers.
pub const LIPV_SPACING_LEADING: i32 = 2;
/// spacing: round(T - i * T / n) - 1.
pub const LIPV_SPACING_TRAILING: i32 = 3;
/// spacing: round(i * (T - 1) / (n - 1)).
pub const LIPV_SPACING_LINSPACE: i32 = 4;
/// spacing: the steps that give the least bound with the fitted variance. It needs lipv_schedule_fit.
/// Both ends are kept, or the highest alone if n is 1. With w = T - n + 1, n * w may be up to 1e7 and
/// n * w * w up to 2e10, which takes a few seconds.
pub const LIPV_SPACING_FITTED: i32 = 5;
/// spacing: round(top * ((i + 0.2) / (n - 0.8))^1.1), or the next free timestep above that, where top
/// is the highest timestep with an alpha_bar of 3e-5 or more. It suits the multistep sampler.
pub const LIPV_SPACING_MULTISTEP: i32 = 6;

/// dtype: float.
pub const LIPV_F32: i32 = 1;
/// dtype: double.
pub const LIPV_F64: i32 = 2;
/// dtype: IEEE half precision. It is storage only: arithmetic is in float.
pub const LIPV_F16: i32 = 3;
/// dtype: bfloat16. It is storage only: arithmetic is in float.
pub const LIPV_BF16: i32 = 4;

/// device: buffers are in host memory, and the work is done when the call returns.
pub const LIPV_DEVICE_CPU: i32 = 0;
/// device: buffers are in GPU memory, and the call queues the work on `stream`.
pub const LIPV_DEVICE_CUDA: i32 = 1;

/// layout: the network's output is [batch, 2C, ...], the C mean channels first.
pub const LIPV_CHANNELS_FIRST: i32 = 0;
/// layout: the network's output is [batch, ..., 2C], the C mean channels first.
pub const LIPV_CHANNELS_LAST: i32 = 1;
/// layout: stored as LIPV_CHANNELS_LAST, but a step generates the noise that it would for
/// LIPV_CHANNELS_FIRST, so its result does not depend on how the tensors are stored. That is slower.
pub const LIPV_CHANNELS_LAST_IN_MEMORY: i32 = 2;

/// prediction: the network predicts the noise.
pub const LIPV_PREDICTION_EPSILON: i32 = 0;
/// prediction: the network predicts x0.
pub const LIPV_PREDICTION_SAMPLE: i32 = 1;
/// prediction: the network predicts sqrt(alpha_bar) * noise - sqrt(1 - alpha_bar) * x0.
pub const LIPV_PREDICTION_V: i32 = 2;

/// variance: the network gives v.
pub const LIPV_VARIANCE_LEARNED_RANGE: i32 = 0;
/// variance: beta_tilde. The network's output has no v channels.
pub const LIPV_VARIANCE_FIXED_SMALL: i32 = 1;
/// variance: beta. The network's output has no v channels. Samples are grainy at few steps.
pub const LIPV_VARIANCE_FIXED_LARGE: i32 = 2;
/// variance: beta_tilde + mean_x0^2 * error(t), which gives the least bound. It needs
/// lipv_schedule_fit. The network's output has no v channels.
pub const LIPV_VARIANCE_FITTED: i32 = 3;

/// sampler: the paper's, which adds noise of the learned, fixed or fitted variance.
pub const LIPV_SAMPLER_DDPM: i32 = 0;
/// sampler: DDIM. Like the next, it uses no v, and `variance` only says whether there are v channels.
pub const LIPV_SAMPLER_DDIM: i32 = 1;
/// sampler: DDIM made second-order by previous_x0. It needs the fewest steps.
pub const LIPV_SAMPLER_MULTISTEP: i32 = 2;

/// objective: mse + vb_weight * vb, with the gradient of vb reaching v only.
pub const LIPV_OBJECTIVE_HYBRID: i32 = 0;
/// objective: vb alone, with its gradient reaching the mean channels and v.
pub const LIPV_OBJECTIVE_VLB: i32 = 1;

/// data: 8-bit values scaled to [-1, 1]. A sample with an |x0| above LIPV_LARGEST_PIXEL was not
/// scaled, so its loss, mse and vb are NaN, and so are that element's gradients.
pub const LIPV_DATA_PIXELS: i32 = 1;
/// data: real numbers, such as latents.
pub const LIPV_DATA_CONTINUOUS: i32 = 2;
/// data: the likelihood of LIPV_DATA_PIXELS on any values, as DiT and MAR apply it to latents.
pub const LIPV_DATA_UNCHECKED_PIXELS: i32 = 3;

/// vb_weight: the chain's length / 1000, which is the paper's 0.001 on the sum over all steps.
/// This constant is only a marker: a number that a float holds exactly, and that no one would compute.
pub const LIPV_PAPER_VB_WEIGHT: i32 = -1073741824;
