//! Bad calls over a batch get a status and a message, and write nothing.

use crate::support::memory::{Buffer, Guarded};
use crate::support::{Schedule, args, assert_refused, last_error, ok};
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

    fn step(&self) -> lipv_step_args {
        args!(lipv_step_args {
            batch: 2,
            sample_size: 6,
            t: 111,
            seed: 1,
            model_output: self.part(0),
            x: self.part(1),
            x_prev: self.part(2),
        })
    }

    fn loss(&self) -> lipv_loss_args {
        args!(lipv_loss_args {
            batch: 2,
            sample_size: 6,
            t: 111,
            data: LIPV_DATA_PIXELS,
            model_output: self.part(0),
            x0: self.part(1),
            noise: self.part(2),
            grad: self.part(3),
        })
    }
}

/// Each row changes some fields of good arguments, and gives the status and words to expect.
macro_rules! refusals {
    ($fixture:ident, $function:ident, $good:expr; $($($field:ident = $value:expr),+ => $status:ident $words:literal;)*) => {$(
        let mut args = $good;
        $(args.$field = $value;)+
        assert_refused(unsafe { $function($fixture.schedule.0, &args) }, $status, $words);
        assert_eq!($fixture.memory.read(), UNTOUCHED);
    )*};
}

/// The rows for what the step and the loss have in common.
macro_rules! network_refusals {
    ($f:ident, $function:ident, $good:expr) => {
        let (bad_t, last_t) = ([111, 112], [111, 999]);
        refusals! { $f, $function, $good;
            struct_size = 0 => LIPV_ERROR_STRUCT_SIZE "struct_size is 0";
            struct_size = 1 << 40 => LIPV_ERROR_STRUCT_SIZE "struct_size";
            t = 112 => LIPV_ERROR_TIMESTEP "t is 112";
            t = -1 => LIPV_ERROR_TIMESTEP "t is -1";
            t = 111 + (1 << 32) => LIPV_ERROR_TIMESTEP "t is 4294967407";
            t = 0, t_per_sample = bad_t.as_ptr() => LIPV_ERROR_TIMESTEP "t_per_sample[1] is 112";
            t_per_sample = bad_t.as_ptr() => LIPV_ERROR_CONFLICT "both t";
            t = 999 => LIPV_ERROR_ZERO_SNR "v_prediction";
            t = 0, t_per_sample = last_t.as_ptr() => LIPV_ERROR_ZERO_SNR "t_per_sample[1] is 999";
            batch = 1 << 40, sample_size = 1 << 40 => LIPV_ERROR_TOO_LARGE "overflows";
            batch = 1 << 60 => LIPV_ERROR_TOO_LARGE "overflows";
            dtype = 5 => LIPV_ERROR_ENUM "dtype is 5";
            model_dtype = -1 => LIPV_ERROR_ENUM "model_dtype is -1";
            device = 2 => LIPV_ERROR_ENUM "device is 2";
            layout = 2 => LIPV_ERROR_ENUM "layout is 2";
            prediction = 3 => LIPV_ERROR_ENUM "prediction is 3";
            variance = 3 => LIPV_ERROR_ENUM "variance is 3";
            model_dtype = LIPV_F64 => LIPV_ERROR_CONFLICT "model_dtype";
            dtype = LIPV_F16, model_dtype = LIPV_BF16 => LIPV_ERROR_CONFLICT "model_dtype";
            stream = $f.part(9) => LIPV_ERROR_CONFLICT "stream";
            v = $f.part(9), variance = LIPV_VARIANCE_FIXED_SMALL => LIPV_ERROR_CONFLICT "fixed";
            channels = 3 => LIPV_ERROR_CONFLICT "LIPV_CHANNELS_LAST";
            layout = LIPV_CHANNELS_LAST => LIPV_ERROR_MISSING "channels";
            layout = LIPV_CHANNELS_LAST, channels = 4 => LIPV_ERROR_CONFLICT "multiple of channels (4)";
            clip = -1.0 => LIPV_ERROR_RANGE "clip is -1.0";
            clip = f64::NAN => LIPV_ERROR_RANGE "clip is NaN";
            model_output = null() => LIPV_ERROR_NULL "model_output";
            model_output = $f.part(0).wrapping_add(2) => LIPV_ERROR_ALIGNMENT "model_output";
        }
        assert_refused(unsafe { $function(null(), &$good) }, LIPV_ERROR_NULL, "schedule");
        assert_refused(unsafe { $function($f.schedule.0, null()) }, LIPV_ERROR_NULL, "args");
    };
}

#[test]
fn the_step_refuses() {
    let f = Fixture::new();
    network_refusals!(f, lipv_step, f.step());
    refusals! { f, lipv_step, f.step();
        seed = 0 => LIPV_ERROR_MISSING "no source of noise";
        noise = f.part(3) => LIPV_ERROR_CONFLICT "both noise and seed";
        noise = f.part(3), seed = 0, first_sample = 2 => LIPV_ERROR_CONFLICT "first_sample";
        sample_size = 1 << 35 => LIPV_ERROR_TOO_LARGE "generated noise";
        x = null() => LIPV_ERROR_NULL "x is NULL";
        x_prev = null_mut() => LIPV_ERROR_NULL "outputs";
        x_prev = f.part(1).wrapping_add(4) => LIPV_ERROR_OVERLAP "x_prev partly overlaps x";
        x_prev = f.part(0) => LIPV_ERROR_OVERLAP "model_output";
        mean = f.part(2) => LIPV_ERROR_OVERLAP "mean overlaps x_prev";
        t = 0, t_per_sample = f.part(2).cast() => LIPV_ERROR_OVERLAP "t_per_sample";
        temperature = -1.0 => LIPV_ERROR_RANGE "temperature is -1.0";
        guidance_scale = 4.0 => LIPV_ERROR_CONFLICT "uncond";
        guidance_scale = f64::INFINITY, uncond = f.part(3) => LIPV_ERROR_RANGE "guidance_scale is inf";
        threshold_quantile = 0.9 => LIPV_ERROR_RANGE "threshold_max is 0.0";
        threshold_quantile = 95.0, threshold_max = 1.5 => LIPV_ERROR_RANGE "threshold_quantile is 95.0";
        threshold_quantile = 0.9, threshold_max = 1.5, clip = 1.0 => LIPV_ERROR_CONFLICT "both clip";
    }
    ok(unsafe { lipv_step(f.schedule.0, &f.step()) });
}

#[test]
fn the_loss_refuses() {
    let f = Fixture::new();
    network_refusals!(f, lipv_loss, f.loss());
    refusals! { f, lipv_loss, f.loss();
        data = 0 => LIPV_ERROR_MISSING "LIPV_DATA_PIXELS";
        data = 3 => LIPV_ERROR_ENUM "data is 3";
        objective = 2 => LIPV_ERROR_ENUM "objective is 2";
        objective = LIPV_OBJECTIVE_VLB, vb_weight = 1.0 => LIPV_ERROR_CONFLICT "vb_weight";
        vb_weight = f64::NAN => LIPV_ERROR_RANGE "vb_weight is NaN";
        noise = null() => LIPV_ERROR_NULL "noise";
        grad = null_mut() => LIPV_ERROR_NULL "outputs";
        grad_v = f.part(4) => LIPV_ERROR_CONFLICT "grad_v";
        grad = f.part(1) => LIPV_ERROR_OVERLAP "grad partly overlaps x0";
        loss = f.part(4), vb = f.part(4).wrapping_add(4) => LIPV_ERROR_OVERLAP "vb overlaps loss";
    }
    ok(unsafe { lipv_loss(f.schedule.0, &f.loss()) });
}

#[test]
fn the_smaller_calls_refuse() {
    let f = Fixture::new();
    refusals! { f, lipv_variance_at, args!(lipv_variance_at_args { batch: 1, sample_size: 4, v: f.part(0), });
        t = 0 => LIPV_ERROR_NULL "both NULL";
        t = 1, variance = f.part(1) => LIPV_ERROR_TIMESTEP "t is 1";
    }
    refusals! { f, lipv_add_noise, args!(lipv_add_noise_args { batch: 1, sample_size: 4, x0: f.part(0), });
        x_t = f.part(1) => LIPV_ERROR_NULL "noise";
    }
    refusals! { f, lipv_prior_bpd, args!(lipv_prior_bpd_args { batch: 1, sample_size: 4, x0: f.part(0), });
        out = f.part(0) => LIPV_ERROR_OVERLAP "x0";
    }
    let normal = args!(lipv_normal_args { batch: 1, sample_size: 4 });
    assert_refused(unsafe { lipv_normal(&normal) }, LIPV_ERROR_NULL, "out");
    assert_refused(lipv_set_num_threads(-1), LIPV_ERROR_RANGE, "-1");
    assert_refused(lipv_set_simd_level(9), LIPV_ERROR_ENUM, "9");
}

#[test]
fn empty_calls_succeed_with_null_buffers() {
    let schedule = Schedule::linear(20);
    for (batch, sample_size, device) in
        [(0, 5, LIPV_DEVICE_CPU), (5, 0, LIPV_DEVICE_CPU), (0, 0, LIPV_DEVICE_CUDA)]
    {
        unsafe {
            ok(lipv_step(schedule.0, &args!(lipv_step_args { batch, sample_size, device })));
            ok(lipv_loss(
                schedule.0,
                &args!(lipv_loss_args { batch, sample_size, device, data: 1 }),
            ));
            ok(lipv_variance_at(
                schedule.0,
                &args!(lipv_variance_at_args { batch, sample_size, device }),
            ));
            ok(lipv_add_noise(
                schedule.0,
                &args!(lipv_add_noise_args { batch, sample_size, device }),
            ));
            ok(lipv_prior_bpd(
                schedule.0,
                &args!(lipv_prior_bpd_args { batch, sample_size, device }),
            ));
            ok(lipv_normal(&args!(lipv_normal_args { batch, sample_size, device })));
        }
    }
}

#[test]
fn structs_from_older_and_newer_headers_work() {
    let call_with_size = |struct_size: usize, tail: u8| {
        let f = Fixture::new();
        let args = lipv_step_args { struct_size, ..f.step() };
        let mut bytes =
            unsafe { std::slice::from_raw_parts((&raw const args).cast(), size_of_val(&args)) }
                .to_vec();
        bytes.resize(struct_size, tail);
        // It ends at an unmapped page.
        let status = unsafe { lipv_step(f.schedule.0, Guarded::new(&bytes, 0).pointer().cast()) };
        (status, f.memory.read())
    };
    let (size, older) =
        (size_of::<lipv_step_args>(), std::mem::offset_of!(lipv_step_args, use_seed));
    let expected = call_with_size(size, 0);
    assert!(expected.0 == LIPV_OK && expected.1 != UNTOUCHED);
    assert_eq!(call_with_size(older, 0), expected);
    assert_eq!(call_with_size(size + 16, 0), expected);
    assert_eq!(call_with_size(size + 16, 1), (LIPV_ERROR_STRUCT_SIZE, UNTOUCHED.into()));
}

#[test]
fn each_thread_has_its_own_last_error() {
    assert_eq!(lipv_set_num_threads(-7), LIPV_ERROR_RANGE);
    let elsewhere = std::thread::spawn(|| (last_error(), lipv_set_simd_level(-1))).join().unwrap();
    assert_eq!(elsewhere, (String::new(), LIPV_ERROR_ENUM));
    assert!(last_error().contains("-7"));
}

#[test]
fn every_integer_has_a_status_string() {
    let text = |status| unsafe { CStr::from_ptr(lipv_status_string(status)) };
    let distinct: std::collections::HashSet<_> = (-1..=LIPV_ERROR_INTERNAL).map(text).collect();
    assert_eq!(distinct.len(), LIPV_ERROR_INTERNAL as usize + 2);
    assert_eq!([text(i32::MIN), text(i32::MAX)], [c"unknown status"; 2]);
    assert_eq!(unsafe { CStr::from_ptr(lipv_version()) }.to_str(), Ok(env!("CARGO_PKG_VERSION")));
}
