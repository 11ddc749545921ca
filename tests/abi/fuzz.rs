//! Random option structs and spacings. LIPV_FUZZ_SECONDS makes each test go on for that long.

use crate::support::memory::{Buffer, Guarded};
use crate::support::random::Random;
use crate::support::{Schedule, last_error};
use lipv::*;
use std::time::{Duration, Instant};

/// Runs `accepts` for each seed, and checks that the inputs fall on both sides of the checks.
fn fuzz(accepts: impl Fn(u64) -> bool) {
    let seconds = std::env::var("LIPV_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let (end, mut counts) = (Instant::now() + Duration::from_secs(seconds), [0; 2]);
    for seed in (0..).take_while(|&seed| seed < 30_000 || Instant::now() < end) {
        counts[usize::from(accepts(seed))] += 1;
    }
    println!("{} refused, {} accepted", counts[0], counts[1]);
    assert!(counts[0].min(counts[1]) > (counts[0] + counts[1]) / 50, "{counts:?}");
}

/// Each struct as its 8-byte words: Size, the Batch's, two Enums, Null stream, T, Int, Double,
/// Pointer, and a pointer that is Optional.
const STRUCTS: [&str; 6] = [
    "SBBENTO POEIED PPOOO OIIID DDODO",
    "SBBENTO POEIED PPEDO POOOO",
    "SBBENTO PPO",
    "SBBENTO PPP",
    "SBBEN PP",
    "SBBEN IIP",
];

#[test]
fn option_structs() {
    let schedule = Schedule::linear(1000).zero_snr().keep(&[0, 1, 2, 999]).unwrap();
    // Zeros are a usable t. No size below can reach past a part, unless it overflows.
    const PART: usize = 8 * 2 * 9 * 9;
    let pattern: Vec<u8> =
        (0..16 * PART).map(|index| if index < PART { 0 } else { (index * 37) as u8 }).collect();
    fuzz(|seed| {
        let (r, memory) = (&mut Random::new(seed), Guarded::new(&pattern, 0));
        let which = r.below(STRUCTS.len());
        let kinds = STRUCTS[which].replace(' ', "");
        let part = |index: usize| (memory.pointer().addr() + index * PART) as u64;
        let doubles =
            [1.0, 0.5, 1.5, -1.0, LIPV_ZERO, 1e300, f64::NAN, f64::INFINITY, -0.0, 5e-324];
        let mut next_part = 0;
        let mut words = vec![];
        for kind in kinds.chars() {
            let wild = r.one_in(7);
            next_part += usize::from(kind == 'P');
            words.push(match kind {
                'S' if wild => r.below(kinds.len() * 8 + 17) as u64,
                'S' => kinds.len() as u64 * 8,
                'B' if wild => r.pick(&[0, u64::MAX, 1 << 63]),
                'B' => 1 + r.below(9) as u64,
                // The CUDA device is left out, since these pointers are not its.
                'E' if words.len() == 3 => {
                    r.below(6) as u64 | r.pick(&[0, 0, 0, 0, 0, 0, 0, 7]) << 32
                }
                'E' if wild || words.len() > 13 => r.below(4) as u64 | (r.below(3) as u64) << 32,
                'T' if wild => r.pick(&[1, 2, 3, 999, 1000, u64::MAX]),
                'I' if wild || r.one_in(3) => r.pick(&[1, 2, 3, u64::MAX]),
                'D' if wild => r.pick(&doubles).to_bits(),
                'P' | 'O' if wild => {
                    r.pick(&[0, 1, 1, 1]) * (part(r.below(15)) + r.pick(&[0, 0, 0, 1, 4, 8]))
                }
                'P' => part(next_part),
                _ => 0,
            });
        }
        words.extend([r.below(2) as u64, 0]);
        let (s, args) = (schedule.0, words.as_ptr());
        let status = unsafe {
            match which {
                0 => lipv_step(s, args.cast()),
                1 => lipv_loss(s, args.cast()),
                2 => lipv_variance_at(s, args.cast()),
                3 => lipv_add_noise(s, args.cast()),
                4 => lipv_prior_bpd(s, args.cast()),
                _ => lipv_normal(args.cast()),
            }
        };
        let untouched = memory.read() == pattern;
        assert!(
            status != LIPV_ERROR_INTERNAL && (status == LIPV_OK || untouched),
            "seed {seed}: {}",
            last_error()
        );
        status == LIPV_OK
    });
}

#[test]
fn the_fuzzer_knows_each_struct() {
    let sizes = [
        size_of::<lipv_step_args>(),
        size_of::<lipv_loss_args>(),
        size_of::<lipv_variance_at_args>(),
        size_of::<lipv_add_noise_args>(),
        size_of::<lipv_prior_bpd_args>(),
        size_of::<lipv_normal_args>(),
    ];
    assert_eq!(STRUCTS.map(|kinds| kinds.replace(' ', "").len() * 8), sizes);
}

#[test]
fn spacings() {
    let schedules = [1, 7, 100].map(Schedule::cosine);
    let pieces = [
        "0",
        "1",
        "2",
        "5",
        "10",
        ",",
        ",",
        " ",
        "ddim",
        "DDIM",
        "-",
        "+",
        ".",
        "é",
        "\n",
        "18446744073709551615",
    ];
    fuzz(|seed| {
        let r = &mut Random::new(seed);
        let mut text: Vec<u8> = (0..r.below(9)).flat_map(|_| r.pick(&pieces).bytes()).collect();
        if r.one_in(5) {
            text.insert(r.below(text.len() + 1), 1 + r.below(255) as u8);
        }
        let result = schedules[r.below(3)].try_respace(text.clone());
        let text = String::from_utf8_lossy(&text).to_lowercase();
        match &result {
            Ok(schedule) => {
                let counts = text.trim().trim_start_matches("ddim").split(',');
                let count: usize = counts.map(|count| count.trim().parse::<usize>().unwrap()).sum();
                assert!(schedule.timesteps().is_sorted_by(|a, b| a > b), "{text:?}");
                assert_eq!(schedule.timesteps().len(), count, "{text:?}");
            }
            Err(status) => assert_eq!(*status, LIPV_ERROR_SPACING, "{text:?}"),
        }
        result.is_ok()
    });
}
