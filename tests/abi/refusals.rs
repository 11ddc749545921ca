//! Bad calls over a batch get a status and a message, and write nothing.

use crate::support::memory::{Buffer, Guarded};
use crate::support::{Schedule, assert_refused, batch_of, last_error, loss_args, ok, step_args};
use lipv::*;
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

/// Good arguments for 2 samples of 6 elements, in separate parts of one buffer.
struct Fixture {
    schedule: Schedule,
    memory: Guarded,
}

const UNTOUCHED: [u8; 4096] = [0x11; 4096];

impl Fixture {
    fn new() -> Self {
        Self {
            schedule: Schedule::linear(1000).zero_snr().respace("10"),
            memory: Guarded::new(&UNTOUCHED, 0),
        }
    }

    fn part(&self, index: usize) -> *mut c_void {
        self.memory.pointer().wrapping_add(256 * index)
    }

    fn call<A>(&self, args: A) -> Call<A> {
        Call {
            schedule: self.schedule.0,
            batch: batch_of(LIPV_F32, 2, 6),
            t: &111,
            t_count: 1,
            args,
        }
    }

    fn step(&self) -> Call<lipv_step_args> {
        self.call(lipv_step_args {
            model_output: self.part(0),
            model_output_size: 24,
            x: self.part(1),
            x_prev: self.part(2),
            generator: self.part(15).cast(),
            ..step_args()
        })
    }

    fn loss(&self) -> Call<lipv_loss_args> {
        self.call(lipv_loss_args {
            data: LIPV_DATA_PIXELS,
            model_output: self.part(0),
            model_output_size: 24,
            x0: self.part(1),
            noise: self.part(2),
            grad: self.part(3),
            ..loss_args()
        })
    }
}

struct Call<A> {
    schedule: *const lipv_schedule,
    batch: lipv_batch,
    t: *const i64,
    t_count: usize,
    args: A,
}

type Function<A> = unsafe extern "C" fn(
    *const lipv_schedule,
    *const lipv_batch,
    *const i64,
    usize,
    *const A,
) -> i32;

impl<A> Call<A> {
    fn to(&self, function: Function<A>) -> lipv_status {
        unsafe { function(self.schedule, &self.batch, self.t, self.t_count, &self.args) }
    }
}

extern "C" fn no_team(_: unsafe extern "C" fn(*mut c_void), _: *mut c_void, _: u32, _: u32) {}

/// Each row changes some fields of a good call, and gives the status and words to expect. The
/// generator is in the memory that must stay untouched.
macro_rules! refusals {
    ($fixture:ident, $function:ident, $good:expr; $($($($field:ident).+ = $value:expr),+ => $status:ident $words:literal;)*) => {$(
        let mut call = $good;
        $(call.$($field).+ = $value;)+
        assert_refused(call.to($function), $status, $words);
        assert_eq!($fixture.memory.read(), UNTOUCHED);
    )*};
}

/// The rows for what the step and the loss have in common.
macro_rules! network_refusals {
    ($f:ident, $function:ident, $good:expr) => {
        let (bad_t, last_t) = ([111, 112], [111, 999]);
        refusals! { $f, $function, $good;
            schedule = null() => LIPV_ERROR_NULL "schedule";
            args.struct_size = 8 => LIPV_ERROR_STRUCT_SIZE "args did not come from";
            args.struct_tag = 0 => LIPV_ERROR_STRUCT_SIZE "args did not come from";
            batch.struct_tag = 0 => LIPV_ERROR_STRUCT_SIZE "batch did not come from lipv_batch_init";
            t = &112 => LIPV_ERROR_TIMESTEP "t is 112";
            t = &-1 => LIPV_ERROR_TIMESTEP "t is -1";
            t = &(111 + (1 << 32)) => LIPV_ERROR_TIMESTEP "t is 4294967407";
            t = null() => LIPV_ERROR_NULL "t is NULL";
            t_count = 0 => LIPV_ERROR_CONFLICT "t_count is 0";
            t_count = 3 => LIPV_ERROR_CONFLICT "t_count is 3";
            t_count = 2, t = bad_t.as_ptr() => LIPV_ERROR_TIMESTEP "t[1] is 112";
            t = &999 => LIPV_ERROR_ZERO_SNR "v_prediction";
            t_count = 2, t = last_t.as_ptr() => LIPV_ERROR_ZERO_SNR "t[1] is 999";
            batch.batch = 1 << 40, batch.sample_size = 1 << 40 => LIPV_ERROR_TOO_LARGE "overflows";
            batch.batch = 1 << 60 => LIPV_ERROR_TOO_LARGE "overflows";
            batch.dtype = 5 => LIPV_ERROR_ENUM "dtype is 5";
            batch.dtype = 0 => LIPV_ERROR_ENUM "dtype is 0";
            batch.device = 2 => LIPV_ERROR_ENUM "device is 2";
            batch.stream = $f.part(9) => LIPV_ERROR_CONFLICT "stream";
            batch.parallel = Some(no_team) => LIPV_ERROR_MISSING "threads is 0";
            args.model_output_size = 0 => LIPV_ERROR_MISSING "model_output_size";
            args.model_output_size = 12 => LIPV_ERROR_CONFLICT "LIPV_VARIANCE_FIXED_SMALL";
            args.model_output_size = 96 => LIPV_ERROR_CONFLICT "must be 24, counted in elements";
            args.variance = LIPV_VARIANCE_FIXED_LARGE => LIPV_ERROR_CONFLICT "has v channels, so set variance to LIPV_VARIANCE_LEARNED_RANGE";
            args.v = $f.part(9) => LIPV_ERROR_CONFLICT "has v channels";
            args.model_dtype = -1 => LIPV_ERROR_ENUM "model_dtype is -1";
            args.layout = 3 => LIPV_ERROR_ENUM "layout is 3";
            args.prediction = 3 => LIPV_ERROR_ENUM "prediction is 3";
            args.variance = 9 => LIPV_ERROR_ENUM "variance is 9";
            args.variance = LIPV_VARIANCE_FITTED => LIPV_ERROR_MISSING "has no fit";
            args.model_dtype = LIPV_F64 => LIPV_ERROR_CONFLICT "model_dtype";
            batch.dtype = LIPV_F16, args.model_dtype = LIPV_BF16 => LIPV_ERROR_CONFLICT "model_dtype";
            args.v = $f.part(9), args.variance = LIPV_VARIANCE_FIXED_SMALL => LIPV_ERROR_CONFLICT "fixed";
            args.channels = 3 => LIPV_ERROR_CONFLICT "LIPV_CHANNELS_LAST";
            args.layout = LIPV_CHANNELS_LAST => LIPV_ERROR_MISSING "channels";
            args.layout = LIPV_CHANNELS_LAST, args.channels = 4 => LIPV_ERROR_CONFLICT "multiple of channels (4)";
            args.clip = -1.0 => LIPV_ERROR_RANGE "clip is -1.0";
            args.clip = f64::NAN => LIPV_ERROR_RANGE "clip is NaN";
            args.model_output = null() => LIPV_ERROR_NULL "model_output";
            args.model_output = $f.part(0).wrapping_add(2) => LIPV_ERROR_ALIGNMENT "model_output";
        }
        let Call { schedule, batch, t, args, .. } = $good;
        assert_refused(unsafe { $function(schedule, null(), t, 1, &args) }, LIPV_ERROR_NULL, "batch");
        assert_refused(unsafe { $function(schedule, &batch, t, 1, null()) }, LIPV_ERROR_NULL, "args");
        let another_struct = (&raw const batch).cast();
        assert_refused(unsafe { $function(schedule, &batch, t, 1, another_struct) }, LIPV_ERROR_STRUCT_SIZE, "args");
    };
}

#[test]
fn the_step_refuses() {
    let f = Fixture::new();
    network_refusals!(f, lipv_step, f.step());
    refusals! { f, lipv_step, f.step();
        args.generator = null_mut() => LIPV_ERROR_MISSING "no source of noise";
        args.generator = f.part(15).wrapping_add(4).cast() => LIPV_ERROR_ALIGNMENT "generator";
        args.noise = f.part(3) => LIPV_ERROR_CONFLICT "both noise and generator";
        batch.sample_size = 1 << 35, args.model_output_size = 1 << 37 => LIPV_ERROR_TOO_LARGE "generated noise";
        args.x = null() => LIPV_ERROR_NULL "x is NULL";
        args.x_prev = null_mut() => LIPV_ERROR_NULL "outputs";
        args.x_prev = f.part(1).wrapping_add(4) => LIPV_ERROR_OVERLAP "x_prev partly overlaps x";
        args.x_prev = f.part(0) => LIPV_ERROR_OVERLAP "model_output";
        args.mean = f.part(2) => LIPV_ERROR_OVERLAP "mean overlaps x_prev";
        t_count = 2, t = f.part(2).cast() => LIPV_ERROR_OVERLAP "x_prev overlaps t";
        args.temperature = -1.0 => LIPV_ERROR_RANGE "temperature is -1.0";
        args.sampler = 3 => LIPV_ERROR_ENUM "sampler is 3";
        args.eta = 0.5 => LIPV_ERROR_CONFLICT "eta is 0.5";
        args.eta = f64::NAN => LIPV_ERROR_CONFLICT "eta is NaN";
        args.sampler = LIPV_SAMPLER_DDIM, args.eta = -0.1 => LIPV_ERROR_RANGE "eta is -0.1";
        args.sampler = LIPV_SAMPLER_MULTISTEP, args.eta = f64::NAN => LIPV_ERROR_RANGE "eta is NaN";
        args.sampler = LIPV_SAMPLER_DDIM, args.eta = f64::INFINITY => LIPV_ERROR_RANGE "eta is inf";
        args.sampler = LIPV_SAMPLER_DDIM, args.eta = 1.0, args.generator = null_mut() => LIPV_ERROR_MISSING "no source of noise";
        args.sampler = LIPV_SAMPLER_DDIM, args.log_variance = f.part(3) => LIPV_ERROR_CONFLICT "log_variance";
        args.sampler = LIPV_SAMPLER_DDIM, args.prediction = LIPV_PREDICTION_V, args.classifier_grad = f.part(3), t = &999 => LIPV_ERROR_ZERO_SNR "classifier_grad";
        args.sampler = LIPV_SAMPLER_MULTISTEP, args.previous_x0 = f.part(2).wrapping_add(4) => LIPV_ERROR_OVERLAP "previous_x0";
        args.guidance_scale = 4.0 => LIPV_ERROR_CONFLICT "uncond";
        args.guidance_scale = 0.0 => LIPV_ERROR_CONFLICT "uncond";
        args.guidance_scale = f64::INFINITY, args.uncond = f.part(3) => LIPV_ERROR_RANGE "guidance_scale is inf";
        args.threshold_quantile = 0.9 => LIPV_ERROR_RANGE "threshold_max is 0.0";
        args.threshold_quantile = 95.0, args.threshold_max = 1.5 => LIPV_ERROR_RANGE "threshold_quantile is 95.0";
        args.threshold_quantile = 0.9, args.threshold_max = 1.5, args.clip = 1.0 => LIPV_ERROR_CONFLICT "both clip";
    }
    ok(f.step().to(lipv_step));
}

#[test]
fn the_loss_refuses() {
    let f = Fixture::new();
    network_refusals!(f, lipv_loss, f.loss());
    refusals! { f, lipv_loss, f.loss();
        args.data = 0 => LIPV_ERROR_MISSING "LIPV_DATA_PIXELS";
        args.data = 4 => LIPV_ERROR_ENUM "data is 4";
        args.objective = 2 => LIPV_ERROR_ENUM "objective is 2";
        args.objective = LIPV_OBJECTIVE_VLB, args.vb_weight = 1.0 => LIPV_ERROR_CONFLICT "vb_weight";
        args.vb_weight = f64::NAN => LIPV_ERROR_RANGE "vb_weight is NaN";
        args.vb_weight = -1.0 => LIPV_ERROR_RANGE "vb_weight is -1.0";
        args.noise = null() => LIPV_ERROR_NULL "noise";
        args.grad = null_mut() => LIPV_ERROR_NULL "outputs";
        args.grad_v = f.part(4) => LIPV_ERROR_CONFLICT "grad_v";
        args.grad = f.part(1) => LIPV_ERROR_OVERLAP "grad partly overlaps x0";
        args.mask = f.part(3) => LIPV_ERROR_OVERLAP "grad partly overlaps mask";
        args.loss = f.part(4), args.vb = f.part(4).wrapping_add(4) => LIPV_ERROR_OVERLAP "vb overlaps loss";
    }
    let mut call = f.loss();
    call.args.vb_weight = f64::from(LIPV_PAPER_VB_WEIGHT as f32);
    ok(call.to(lipv_loss));
}

#[test]
fn the_smaller_calls_refuse() {
    let f = Fixture::new();
    let (s, batch, none) = (f.schedule.0, &batch_of(LIPV_F32, 1, 4), null_mut());
    let (input, output, generator) = (f.part(0), f.part(1), f.part(2).cast());
    unsafe {
        assert_refused(
            lipv_variance_at(s, batch, &0, 1, input, none, none),
            LIPV_ERROR_NULL,
            "both NULL",
        );
        assert_refused(
            lipv_variance_at(s, batch, &0, 1, none, output, none),
            LIPV_ERROR_NULL,
            "v is NULL",
        );
        assert_refused(
            lipv_variance_at(s, batch, &1, 1, input, output, none),
            LIPV_ERROR_TIMESTEP,
            "t is 1",
        );
        assert_refused(
            lipv_add_noise(s, batch, &0, 1, input, none, output),
            LIPV_ERROR_NULL,
            "noise",
        );
        assert_refused(lipv_prior_bpd(s, batch, input, input), LIPV_ERROR_OVERLAP, "x0");
        assert_refused(lipv_normal(batch, generator, none), LIPV_ERROR_NULL, "out");
        assert_refused(lipv_normal(batch, null_mut(), output), LIPV_ERROR_NULL, "generator");
    }
    assert_eq!(f.memory.read(), UNTOUCHED);
    assert_refused(lipv_set_num_threads(-1), LIPV_ERROR_RANGE, "-1");
    assert_refused(lipv_set_simd_level(9), LIPV_ERROR_ENUM, "9");
}

#[test]
fn an_init_call_takes_only_its_own_structs_size() {
    let f = Fixture::new();
    let inits: [&dyn Fn(*mut c_void, usize) -> lipv_status; 3] = [
        &|to, size| unsafe { lipv_batch_init(to.cast(), size, LIPV_F32, 1, 1) },
        &|to, size| unsafe { lipv_step_init(to.cast(), size) },
        &|to, size| unsafe { lipv_loss_init(to.cast(), size) },
    ];
    let sizes = [
        size_of::<lipv_batch>(),
        size_of::<lipv_step_args>(),
        size_of::<lipv_loss_args>(),
        size_of::<lipv_coefficients>(),
        size_of::<lipv_generator>(),
        size_of::<&lipv_batch>(),
        0,
        4096,
    ];
    for (own, init) in inits.into_iter().enumerate() {
        for (_, &size) in sizes.iter().enumerate().filter(|&(other, _)| other != own) {
            assert_refused(
                init(f.part(0), size),
                LIPV_ERROR_STRUCT_SIZE,
                &format!("struct_size is {size}"),
            );
        }
        assert_refused(init(null_mut(), sizes[own]), LIPV_ERROR_NULL, "NULL");
    }
    let no_dtype = unsafe { lipv_batch_init(f.part(0).cast(), sizes[0], 0, 1, 1) };
    assert_refused(no_dtype, LIPV_ERROR_ENUM, "dtype is 0");
    assert_eq!(f.memory.read(), UNTOUCHED);
}

#[test]
fn empty_calls_succeed_with_null_buffers_and_still_draw() {
    let (schedule, none) = (Schedule::linear(20), null_mut());
    for (samples, size, device) in
        [(0, 5, LIPV_DEVICE_CPU), (5, 0, LIPV_DEVICE_CPU), (0, 0, LIPV_DEVICE_CUDA)]
    {
        let (s, batch) = (schedule.0, &lipv_batch { device, ..batch_of(LIPV_F32, samples, size) });
        let mut generator = lipv_generator::default();
        unsafe {
            ok(lipv_step(
                s,
                batch,
                null(),
                samples,
                &lipv_step_args { generator: &mut generator, ..step_args() },
            ));
            ok(lipv_loss(s, batch, &0, 1, &lipv_loss_args { data: 1, ..loss_args() }));
            ok(lipv_variance_at(s, batch, &0, 1, none, none, none));
            ok(lipv_add_noise(s, batch, &0, 1, none, none, none));
            ok(lipv_prior_bpd(s, batch, none, none));
            ok(lipv_normal(batch, &mut generator, none));
        }
        assert_eq!(generator.draws, 2);
    }
}

#[test]
fn each_thread_has_its_own_last_error() {
    assert_eq!(lipv_set_num_threads(-7), LIPV_ERROR_RANGE);
    let elsewhere = std::thread::spawn(|| (last_error(), lipv_set_simd_level(-1))).join().unwrap();
    assert_eq!(elsewhere, (String::new(), LIPV_ERROR_ENUM));
    assert!(last_error().contains("-7"));
}

#[test]
fn threads_that_have_ended_make_room_for_the_messages_of_others() {
    for count in -5000..0 {
        let refuse = move || {
            assert_refused(lipv_set_num_threads(count), LIPV_ERROR_RANGE, &count.to_string())
        };
        std::thread::spawn(refuse).join().unwrap();
    }
}

#[test]
fn every_integer_has_a_status_string() {
    let text = |status| unsafe { CStr::from_ptr(lipv_status_string(status)) };
    let distinct: std::collections::HashSet<_> = (-1..=LIPV_ERROR_INTERNAL).map(text).collect();
    assert_eq!(distinct.len(), LIPV_ERROR_INTERNAL as usize + 2);
    assert_eq!([text(i32::MIN), text(i32::MAX)], [c"unknown status"; 2]);
    assert_eq!(unsafe { CStr::from_ptr(lipv_version()) }.to_str(), Ok(env!("CARGO_PKG_VERSION")));
}
