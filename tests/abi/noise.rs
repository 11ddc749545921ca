//! The statistics of the generated noise. Each limit is about five standard errors.

use crate::support::case::{Call, Case};
use crate::support::memory::Host;
use crate::support::{Schedule, batch_of, ok, step_args};
use lipv::*;

fn starting_noise(seed: u64, first_sample: u64, batch: usize, size: usize) -> Vec<f64> {
    let case = Case::new(Call::Normal, Schedule::linear(20), vec![0], batch, size);
    Case { seed: Some(seed), first_sample, ..case }
        .in_dtype(LIPV_F32)
        .run(&Host)
        .remove("normal")
        .unwrap()
}

/// The noise that a step adds, from inputs that make the mean 0.
fn step_noise(seed: u64, draws: u64, t: i64, size: usize) -> Vec<f64> {
    let zeros = ["x", "model", "v"].map(|name| (name, vec![0.0; size]));
    let case = Case::new(Call::Step, Schedule::linear(1000), vec![t], 1, size).with(zeros);
    let results = Case { seed: Some(seed), draws, ..case }.run(&Host);
    let deviation = (results["log_variance"][0] / 2.0).exp();
    results["x_prev"].iter().map(|x| f64::from((x / deviation) as f32)).collect()
}

unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}

fn above(z: f64) -> f64 {
    erfc(z / 2f64.sqrt()) / 2.0
}

#[test]
fn moments_tails_and_distribution_are_normal() {
    let mut values = starting_noise(1, 0, 4, 2_500_000);
    let count = values.len() as f64;
    for (power, moment, variance) in
        [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0), (6, 15.0, 10170.0)]
    {
        let mean = values.iter().map(|z| z.powi(power)).sum::<f64>() / count;
        assert!(
            (mean - moment).abs() < 5.0 * (variance / count).sqrt(),
            "moment {power} is {mean}"
        );
    }
    for (limit, sign) in [3.0, 4.0, 4.5].into_iter().flat_map(|limit| [(limit, 1.0), (limit, -1.0)])
    {
        let (seen, expected) =
            (values.iter().filter(|&z| z * sign > limit).count(), count * above(limit));
        assert!(
            (seen as f64 - expected).abs() < 5.0 * expected.sqrt(),
            "{seen} beyond {}",
            sign * limit
        );
    }
    assert!(values.iter().all(|z| z.abs() <= 6.67));

    values.sort_unstable_by(f64::total_cmp);
    let distance = |(rank, z): (usize, &f64)| (above(-z) - rank as f64 / count).abs();
    let kolmogorov = values.iter().enumerate().map(distance).fold(0.0, f64::max) * count.sqrt();
    assert!(kolmogorov < 2.5, "{kolmogorov}");
}

#[test]
fn streams_are_uncorrelated() {
    let size = 200_000;
    let shifted = |by: usize| starting_noise(7, 0, 1, size + by)[by..].to_vec();
    let streams = [
        shifted(0),
        shifted(1),
        shifted(2),
        shifted(4),
        starting_noise(8, 0, 1, size),
        starting_noise(7 + (1 << 32), 0, 1, size),
        starting_noise(7, 1, 1, size),
        starting_noise(7, 1 << 32, 1, size),
        step_noise(7, 0, 1, size),
        step_noise(7, 0, 2, size),
        step_noise(8, 0, 1, size),
        step_noise(7, 1, 1, size),
        step_noise(6, 1, 1, size),
        step_noise(7, 2, 1, size),
        step_noise(7, 1 << 32, 1, size),
    ];
    for (index, a) in streams.iter().enumerate() {
        for (other, b) in streams[..index].iter().enumerate() {
            let pairs = || a.iter().zip(b);
            let linear: f64 = pairs().map(|(a, b)| a * b).sum();
            let of_squares: f64 = pairs().map(|(a, b)| (a * a - 1.0) * (b * b - 1.0) / 2.0).sum();
            assert!(
                linear.abs().max(of_squares.abs()) < 5.0 * (size as f64).sqrt(),
                "{index} and {other}"
            );
        }
    }
}

/// RePaint steps down, noises back up and steps down again, here with the exact denoiser of N(0, 1).
#[test]
fn a_sampler_that_revisits_timesteps_keeps_its_variance() {
    const SIZE: usize = 20_000;
    let (schedule, batch) = (Schedule::linear(1000).respace("100"), batch_of(LIPV_F64, 1, SIZE));
    let mut generator = lipv_generator { seed: 42, ..Default::default() };
    let (mut x, mut noise) = (vec![0.0f64; SIZE], vec![0.0f64; SIZE]);
    ok(unsafe { lipv_normal(&batch, &mut generator, x.as_mut_ptr().cast()) });
    for (t, visit) in schedule.timesteps().into_iter().flat_map(|t| (0..10).map(move |i| (t, i))) {
        let step = schedule.at(t);
        let epsilon = x.iter().map(|x| (1.0 - step.alpha_bar).sqrt() * x);
        let output: Vec<_> = epsilon.chain([1.0; SIZE]).collect();
        let args = lipv_step_args {
            model_output: output.as_ptr().cast(),
            model_output_size: output.len(),
            x: x.as_ptr().cast(),
            x_prev: x.as_mut_ptr().cast(),
            generator: &mut generator,
            ..step_args()
        };
        ok(unsafe { lipv_step(schedule.0, &batch, &t, 1, &args) });
        if visit < 9 {
            ok(unsafe { lipv_normal(&batch, &mut generator, noise.as_mut_ptr().cast()) });
            let renoise = |(x, z): (&mut f64, &f64)| {
                *x = (1.0 - step.beta).sqrt() * *x + step.beta.sqrt() * z
            };
            x.iter_mut().zip(&noise).for_each(renoise);
        }
    }
    let variance = x.iter().map(|x| x * x).sum::<f64>() / SIZE as f64;
    assert!((variance - 1.0).abs() < 0.05, "{variance}");
    assert_eq!(generator, lipv_generator { seed: 42, draws: 1 + 100 * 19, first_sample: 0 });
}

/// The property tests hold lipv's noise to this generator's. These are the three vectors published
/// with Random123: counter and key, then the result.
#[test]
fn the_references_philox_gives_its_known_answers() {
    let pi = (0x03707344_13198a2e_85a308d3_243f6a88, [0xa4093822, 0x299f31d0]);
    for ((counter, key), expected) in [
        ((0, [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
        ((u128::MAX, [u32::MAX; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]),
        (pi, [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]),
    ] {
        let mut words = [0; 4];
        rand_philox::Philox::new(key, counter).fill_u32(&mut words);
        assert_eq!(words, expected);
    }
}

#[test]
fn a_seed_gives_the_noise_that_it_always_has() {
    let fnv = |values: Vec<f64>| {
        let bytes = values.into_iter().flat_map(|value| (value as f32).to_le_bytes());
        bytes.fold(0xcbf29ce484222325u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3)
        })
    };
    let hashes = [starting_noise(42, 0, 3, 100_001), step_noise(42, 0, 500, 100_001)].map(fnv);
    assert_eq!(hashes, [0x24de7c8ffd800829, 0xb188fb0930354343]);
    assert_eq!(fnv(step_noise(42, 3, 500, 100_001)), 0x9f7709b274f65d3c);
}

#[test]
fn threads_that_share_a_generator_never_get_the_same_noise() {
    const THREADS: usize = 4;
    const CALLS: usize = 2000;
    let (schedule, mut generator) = (Schedule::linear(20), lipv_generator::default());
    let (shared, schedule) = (&raw mut generator as usize, schedule.0 as usize);
    let draw = |call: usize| {
        let (batch, zeros, mut out) = (batch_of(LIPV_F32, 1, 256), [0f32; 512], [0u32; 256]);
        let (generator, x_prev, x) = (shared as _, out.as_mut_ptr().cast(), zeros.as_ptr().cast());
        let args = lipv_step_args { model_output: x, model_output_size: 512, ..step_args() };
        let args = lipv_step_args { x, x_prev, generator, ..args };
        let step = |t| unsafe { lipv_step(schedule as _, &batch, &t, 1, &args) };
        // A refused call gives its draw back, which must not make any repeat.
        assert_eq!(step(20), LIPV_ERROR_TIMESTEP);
        ok(if call.is_multiple_of(2) {
            step(5)
        } else {
            unsafe { lipv_normal(&batch, generator, x_prev) }
        });
        out
    };
    let distinct: std::collections::HashSet<_> = std::thread::scope(|scope| {
        let threads =
            [(); THREADS].map(|()| scope.spawn(|| (0..CALLS).map(draw).collect::<Vec<_>>()));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(distinct.len(), THREADS * CALLS);
}
