//! Random option structs, spacings and fits. LIPV_FUZZ_SECONDS makes each test go on for that long.

use crate::support::memory::{Buffer, Guarded};
use crate::support::random::Random;
use crate::support::{Schedule, batch_of, last_error, loss_args, step_args};
use lipv::*;
use std::ffi::c_void;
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

/// The step's and the loss's struct after its tag, as 8-byte words: the network's Size, two Enums,
/// Int, Double, Pointer, a pointer that is Optional, and one that is there by Half.
const STRUCTS: [&str; 2] = ["PSOEIED PPOOO HH DDDODO IDO", "PSOEIED PPED OOOPOOOOOO"];
/// No size below can reach past a part of the memory, unless it overflows.
const PART: usize = 8 * 2 * 9 * 9;

struct Wild {
    random: Random,
    start: usize,
    parts_used: usize,
}

impl Wild {
    /// `usual`, but now and then one of `others`.
    fn or<T: Clone>(&mut self, usual: T, others: &[T]) -> T {
        if self.random.one_in(12) { self.random.pick(others) } else { usual }
    }

    fn pointer(&mut self, wanted: bool) -> usize {
        self.parts_used += usize::from(wanted);
        let usual = if wanted { self.start + self.parts_used * PART } else { 0 };
        let anywhere =
            self.start + self.random.below(15) * PART + self.random.pick(&[0, 0, 0, 1, 4, 8]);
        self.or(usual, &[0, anywhere, anywhere])
    }

    fn spoil_the_head(&mut self, words: &mut [u64]) {
        let index = self.random.below(2);
        words[index] = self.or(words[index], &[words[index], words[index], 0, 8, words[index] + 8]);
    }

    /// Changes a struct that its init call has made.
    fn spoil(&mut self, words: &mut [u64], kinds: &str, elements: usize) {
        let doubles = [0.0, 1.0, 0.5, 1.5, -1.0, 1e300, f64::NAN, f64::INFINITY, -0.0, 5e-324];
        assert_eq!(words.len(), 2 + kinds.len());
        self.spoil_the_head(words);
        for (index, (word, kind)) in words[2..].iter_mut().zip(kinds.chars()).enumerate() {
            let [low, high] = [(); 2].map(|()| self.random.pick(&[0, 0, 1, 1, 2, 3, 4, u32::MAX]));
            let enums = u64::from(low) | u64::from(high) << 32;
            let half = self.random.one_in(2);
            *word = match kind {
                'S' => {
                    self.or(elements.wrapping_mul(2), &[0, elements, elements, usize::MAX]) as u64
                }
                'E' => self.or(if index > 7 { enums } else { 0 }, &[enums]),
                'I' => self.or(0, &[1, 2, 3, u64::MAX]),
                'D' => self.or(*word, &doubles.map(f64::to_bits)),
                _ => self.pointer(kind == 'P' || kind == 'H' && half) as u64,
            };
        }
    }
}

fn words_of<T>(value: &mut T) -> &mut [u64] {
    unsafe { std::slice::from_raw_parts_mut(std::ptr::from_mut(value).cast(), size_of::<T>() / 8) }
}

unsafe extern "C" fn on_the_caller(
    work: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
    _: u32,
    _: u32,
) {
    unsafe { work(data) }
}

#[test]
fn option_structs() {
    let schedule = Schedule::linear(1000).zero_snr().keep(&[0, 1, 2, 999]).unwrap();
    let schedules = [schedule.fit(&[0, 999], &[1e-300, 1e100]).unwrap(), schedule];
    // The first part is zeros, which are a usable t.
    let pattern: Vec<u8> =
        (0..16 * PART).map(|index| if index < PART { 0 } else { (index * 37) as u8 }).collect();
    fuzz(|seed| {
        let memory = Guarded::new(&pattern, 0);
        let w =
            &mut Wild { random: Random::new(seed), start: memory.pointer().addr(), parts_used: 0 };
        let [samples, size] = [(); 2].map(|()| {
            let usual = 1 + w.random.below(9);
            w.or(usual, &[0, usize::MAX, 1 << 63])
        });
        let dtype = w.random.pick(&[LIPV_F32, LIPV_F64, LIPV_F16, LIPV_BF16]);
        let mut batch = batch_of(dtype, samples, size);
        // The CUDA device is left out, since these pointers are not its.
        (batch.dtype, batch.device) = w.or((dtype, 0), &[(0, 0), (5, 0), (dtype, 7)]);
        (batch.parallel, batch.threads) = w.or::<(lipv_parallel, _)>(
            (None, 0),
            &[(None, 1), (None, usize::MAX), (Some(on_the_caller), 0), (Some(on_the_caller), 3)],
        );
        batch.stream = w.or(batch.stream, &[batch.stream, batch.stream, memory.pointer()]);
        w.spoil_the_head(words_of(&mut batch));
        let (mut step, mut loss) = (step_args(), loss_args());
        let which = w.random.below(6);
        let kinds = STRUCTS[which % 2].replace(' ', "");
        let words = if which == 0 { words_of(&mut step) } else { words_of(&mut loss) };
        if which < 2 {
            w.spoil(words, &kinds, samples.wrapping_mul(size));
        }
        let [a, b, c] = [(); 3].map(|()| w.pointer(true) as *mut c_void);
        let times: Vec<i64> = (0..9).map(|_| w.or(2, &[0, 3, 999, -1, i64::MAX])).collect();
        let t = w.or(
            times.as_ptr(),
            &[memory.pointer().cast_const().cast(), a.cast_const().cast(), std::ptr::null()],
        );
        let usual_count = w.random.pick(&[1, samples]);
        let (s, count) = (schedules[w.random.below(2)].0, w.or(usual_count, &[0, 2, usize::MAX]));
        let status = unsafe {
            match which {
                0 => lipv_step(s, &batch, t, count, &step),
                1 => lipv_loss(s, &batch, t, count, &loss),
                2 => lipv_variance_at(s, &batch, t, count, a, b, c),
                3 => lipv_add_noise(s, &batch, t, count, a, b, c),
                4 => lipv_prior_bpd(s, &batch, a, b),
                _ => lipv_normal(&batch, a.cast(), b),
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

#[test]
fn fits() {
    let schedules = [Schedule::cosine(1), Schedule::cosine(12), Schedule::linear(40).zero_snr()];
    fuzz(|seed| {
        let w = &mut Wild { random: Random::new(seed), start: 0, parts_used: 0 };
        let (schedule, mut timesteps, mut errors) = (&schedules[w.random.below(3)], vec![], vec![]);
        for index in 0..w.random.below(5) as i64 {
            let error = 10f64.powf(w.random.between(-320.0, 100.0));
            timesteps.push(w.or(3 * index, &[0, -1, 39, i64::MAX, i64::MIN]));
            errors.push(w.or(error, &[0.0, -1.0, f64::NAN, f64::INFINITY, 5e-324, 1e100, 1e101]));
        }
        let (count, spacing) = (1 + w.random.below(12), w.or(LIPV_SPACING_FITTED, &[-1, 0, 2, 6]));
        let (count, offset) = (w.or(count, &[0, 40, usize::MAX]), w.or(0, &[1, i64::MIN]));
        let fitted = schedule.fit(&timesteps, &errors);
        let chosen = fitted.and_then(|fitted| fitted.respace_n(count, spacing, offset));
        match &chosen {
            Ok(chosen) => {
                let kept = chosen.timesteps();
                assert!(
                    kept.len() == count && kept.is_sorted_by(|a, b| a > b),
                    "seed {seed}: {kept:?}"
                );
            }
            Err(status) => assert_ne!(*status, LIPV_ERROR_INTERNAL, "seed {seed}"),
        }
        chosen.is_ok()
    });
}
