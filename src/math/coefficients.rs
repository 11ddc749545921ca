//! The numbers that a formula is given beside its tensors.

use super::curve::Curve;
use super::real::Real;

/// A struct of like fields that a back end can also treat as an array.
macro_rules! numbers {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct $name<T> {
            $($(#[$field_doc])* pub $field: T,)*
        }

        impl $name<usize> {
            /// Each field's place in the struct.
            pub fn indices() -> Self {
                Self { $($field: std::mem::offset_of!($name<u8>, $field),)* }
            }
        }

        impl<T: Copy> $name<T> {
            #[inline(always)]
            pub fn map<U>(&self, convert: impl Fn(T) -> U) -> $name<U> {
                $name { $($field: convert(self.$field),)* }
            }
        }
    };
}

numbers! {
    /// One step of a chain, with a = alpha_bar.
    Coefficients {
        /// sqrt(a)
        signal,
        /// sqrt(1 - a)
        noise_level,
        /// 1 / sqrt(a)
        inverse_signal,
        /// The posterior's mean is mean_from_x0 * x0 + mean_from_x * x.
        mean_from_x0,
        mean_from_x,
        /// 1 at the chain's lowest timestep, else 0.
        is_lowest,
        half_gap,
        /// sqrt(middle)
        root_middle,
        /// mean_from_x0 / sqrt(beta_tilde): an error in x0 as deviations of the true posterior.
        error_scale,
        /// Sigma at v = 0. This and the next two are as in [`Curve`].
        middle,
        mantissa,
        exponent,
        log_middle,
        /// -log(1 - a) - a
        prior_offset,
        /// signal and noise_level at the previous timestep.
        signal_prev,
        noise_level_prev,
        /// sqrt(beta_tilde), which is 0 at the lowest timestep.
        root_beta_tilde,
        /// How far the multistep sampler carries on the change in x0 since the step above.
        extrapolation,
    }
}

impl<R: Real> Coefficients<R> {
    #[inline(always)]
    pub fn curve(&self) -> Curve<R> {
        let Self { half_gap, middle, mantissa, exponent, .. } = *self;
        Curve { half_gap, middle, mantissa, exponent }
    }

    #[inline(always)]
    pub fn log_variance(&self, v: R) -> R {
        v.mul_add(self.half_gap, self.log_middle)
    }
}

numbers! {
    /// The caller's numeric options.
    Settings {
        guidance_scale,
        temperature,
        eta,
        /// The limit of clipping, the largest threshold, or else infinity.
        limit,
        /// Where the quantile lies between its two order statistics.
        quantile_fraction,
        vb_weight,
        /// 1 / sample_size
        per_element,
    }
}
