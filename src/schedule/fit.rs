//! The best variance and the best steps for a network that has no v, from its errors alone.
//!
//! With error(t) the mean squared error of the predicted x0, the variance that minimises a step's
//! term of the bound is beta_tilde + mean_from_x0^2 error(t) (Bao and others, 2022). The term is
//! then log(1 + (SNR(s) - SNR(t)) error(t)) / 2 for a step from t down to s, so the best steps are
//! a shortest path (Watson and others, 2021).

use super::chain::Decay;
use crate::error::{Result, collect, require, reserve};

/// Past this, a variance could overflow.
const LARGEST_ERROR: f64 = 1e100;
/// The search takes about n (T - n)^2 / 2 multiplications, and keeps n (T - n) numbers. These limits
/// are a few seconds and 80 MB.
const MOST_WORK: u128 = 20_000_000_000;
const MOST_NUMBERS: u128 = 10_000_000;

/// The error at each of `total` training steps. Its logarithm is linear between the given
/// timesteps, which must be valid, and constant beyond them.
pub fn interpolate(total: usize, timesteps: &[i64], errors: &[f64]) -> Result<Vec<f64>> {
    for (index, &error) in errors.iter().enumerate() {
        require!(
            error > 0.0 && error <= LARGEST_ERROR,
            LIPV_ERROR_RANGE,
            "errors[{index}] is {error:?}, but each must be positive and finite, and at most 1e100"
        );
    }
    let mut points = collect(timesteps.iter().zip(errors).map(|(&t, &error)| (t as usize, error)))?;
    points.sort_unstable_by_key(|point| point.0);
    collect((0..total).map(|t| {
        let after = points.partition_point(|point| point.0 <= t);
        match (after.checked_sub(1).map(|index| points[index]), points.get(after)) {
            (Some((low, below)), Some(&(high, above))) if low != t => {
                let share = (t - low) as f64 / (high - low) as f64;
                below.powf(1.0 - share) * above.powf(share)
            }
            (Some((_, error)), _) | (None, Some(&(_, error))) => error,
            (None, None) => unreachable!("there is at least one error"),
        }
    }))
}

/// The `count` timesteps with the least bound among those that keep both ends, or the highest alone.
pub fn best_timesteps(betas: &[f64], errors: &[f64], count: usize) -> Result<Vec<u32>> {
    let total = betas.len();
    if count == 1 {
        return collect(std::iter::once(total as u32 - 1));
    }
    // Kept step k, counted from 0, is one of the timesteps k..k + width.
    let width = total - count + 1;
    let numbers = count as u128 * width as u128;
    require!(
        numbers <= MOST_NUMBERS && numbers * width as u128 <= MOST_WORK,
        LIPV_ERROR_TOO_LARGE,
        "choosing {count} of {total} steps would take too long: with w = {total} - {count} + 1, the \
         limits are {count} * w <= {MOST_NUMBERS} and {count} * w * w <= {MOST_WORK}"
    );
    let mut decay = Decay::NONE;
    let snr = collect(betas.iter().map(|&beta| {
        decay = decay.then(Decay::of(beta));
        (decay.kept / decay.lost).min(LARGEST_ERROR)
    }))?;

    // Costs multiply, which saves the logarithms. Row k has the least cost of reaching each place
    // with kept step k, over the least in the row.
    let mut costs = reserve::<f64>(count * width)?;
    costs.extend((0..width).map(|place| if place == 0 { 1.0 } else { f64::INFINITY }));
    for k in 1..count {
        for place in 0..width {
            let (earlier, t) = (&costs[(k - 1) * width..][..=place], k + place);
            costs.push(least_cost(earlier, &snr[k - 1..t], snr[t], errors[t]));
        }
        let row = &mut costs[k * width..];
        let least = row.iter().fold(f64::MAX, |least, &cost| least.min(cost));
        row.iter_mut().for_each(|cost| *cost /= least);
    }

    let mut kept = collect(std::iter::repeat_n(total as u32 - 1, count))?;
    for k in (1..count).rev() {
        let (t, earlier) = (kept[k] as usize, &costs[(k - 1) * width..]);
        let through = |&s: &usize| cost(earlier[s + 1 - k], snr[s], snr[t], errors[t]);
        let best = (k - 1..t).min_by(|a, b| through(a).total_cmp(&through(b)));
        kept[k - 1] = best.unwrap_or(0) as u32;
    }
    Ok(kept)
}

#[inline(always)]
fn cost(earlier: f64, earlier_snr: f64, snr: f64, error: f64) -> f64 {
    earlier * (1.0 + (earlier_snr - snr) * error)
}

/// It keeps several minima, so that the compiler can vectorise it.
fn least_cost(earlier: &[f64], earlier_snr: &[f64], snr: f64, error: f64) -> f64 {
    let mut least = [f64::INFINITY; 8];
    let mut consider = |costs: &[f64], snrs: &[f64]| {
        for ((least, &earlier), &earlier_snr) in least.iter_mut().zip(costs).zip(snrs) {
            let cost = cost(earlier, earlier_snr, snr, error);
            *least = if cost < *least { cost } else { *least };
        }
    };
    let ((costs, last_costs), (snrs, last_snrs)) =
        (earlier.as_chunks::<8>(), earlier_snr.as_chunks::<8>());
    costs.iter().zip(snrs).for_each(|(costs, snrs)| consider(costs, snrs));
    consider(last_costs, last_snrs);
    least.into_iter().fold(f64::INFINITY, f64::min)
}
