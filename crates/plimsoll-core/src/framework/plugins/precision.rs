//! The two precisions in which a score is worked out.
//!
//! Scores are defined in `f64`, where flooring a quotient of integers is exact while `100 × allocatable < 2^53`. Only a
//! node with over 90 TB of a scored resource can come out a point away from the integer formula.
//!
//! `f32` has twice the lanes, half the memory to read and a division several times as quick. It gives the same whole
//! points unless a figure lands next to a whole number, and then it says so.

use num_traits::Float;

/// How far an estimate of a figure of up to 100 may be from the truth. It allows for 160 roundings.
const TOLERANCE: f32 = 1.0 / 1024.0;

/// What an estimate gives where it cannot tell. Any weighted mean that includes it is still far above 100.
pub(super) const DOUBT: f64 = 1e9;

pub(super) trait Precision: Float {
    fn of(figure: f64) -> Self;

    /// Takes a figure from the form that suits this precision.
    fn pick(exact: f64, rough: f32) -> Self;

    fn narrow(self) -> f32;

    /// The floor, or [`DOUBT`].
    fn rounded_down(self) -> Self;

    fn is_in_doubt(self) -> bool;

    /// Whether this precision cannot tell which of the two is greater.
    fn is_too_close_to(self, other: Self) -> bool;
}

impl Precision for f64 {
    #[inline(always)]
    fn of(figure: f64) -> Self {
        figure
    }

    #[inline(always)]
    fn pick(exact: f64, _: f32) -> Self {
        exact
    }

    #[inline(always)]
    fn narrow(self) -> f32 {
        self as f32
    }

    #[inline(always)]
    fn rounded_down(self) -> Self {
        self.floor()
    }

    #[inline(always)]
    fn is_in_doubt(self) -> bool {
        false
    }

    #[inline(always)]
    fn is_too_close_to(self, _: Self) -> bool {
        false
    }
}

impl Precision for f32 {
    #[inline(always)]
    fn of(figure: f64) -> Self {
        figure as f32
    }

    #[inline(always)]
    fn pick(_: f64, rough: f32) -> Self {
        rough
    }

    #[inline(always)]
    fn narrow(self) -> f32 {
        self
    }

    #[inline(always)]
    fn rounded_down(self) -> Self {
        let highest = self + TOLERANCE;
        if highest - highest.floor() < 2.0 * TOLERANCE { DOUBT as f32 } else { highest.floor() }
    }

    #[inline(always)]
    fn is_in_doubt(self) -> bool {
        self == DOUBT as f32
    }

    #[inline(always)]
    fn is_too_close_to(self, other: Self) -> bool {
        (self - other).abs() < TOLERANCE
    }
}

/// A figure for each node, in both precisions.
#[derive(Clone, Copy)]
pub(super) struct Series<'a, T> {
    pub(super) exact: &'a [T],
    pub(super) rough: &'a [f32],
}

impl<T: Figure> Series<'_, T> {
    /// The figures of `N` nodes from `start`.
    #[inline(always)]
    pub(super) fn block<P: Precision, const N: usize>(self, start: usize) -> impl Iterator<Item = P> {
        let both = self.exact[start..start + N].iter().zip(&self.rough[start..start + N]);
        both.map(|(&exact, &rough)| P::pick(exact.to_float(), rough))
    }
}

pub(super) trait Figure: Copy {
    fn to_float(self) -> f64;
}

impl Figure for f64 {
    #[inline(always)]
    fn to_float(self) -> f64 {
        self
    }
}

impl Figure for i64 {
    /// Right from 0 to 2^52. AVX2 has no 64-bit integer conversions, so `as` would keep the loops from vectorising.
    #[inline(always)]
    fn to_float(self) -> f64 {
        const TWO_TO_THE_52: f64 = (1_u64 << 52) as f64;
        f64::from_bits(self as u64 | TWO_TO_THE_52.to_bits()) - TWO_TO_THE_52
    }
}

/// `b` if either is NaN. That takes one instruction, where `min` needs three.
#[inline(always)]
pub(super) fn lesser<P: PartialOrd>(a: P, b: P) -> P {
    if a < b { a } else { b }
}

/// As [`lesser`].
#[inline(always)]
pub(super) fn greater<P: PartialOrd>(a: P, b: P) -> P {
    if a > b { a } else { b }
}

#[inline(always)]
pub(super) fn or<P: Precision>(figure: P, fallback: P) -> P {
    if figure.is_nan() { fallback } else { figure }
}

/// `part / whole` for a whole number, and 0 for 0 of 0. A branch around the division would not vectorise.
#[inline(always)]
pub(super) fn ratio<P: Precision>(part: P, whole: P) -> P {
    part / greater(whole, P::one())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn percent_left<P: Precision>(used: i64, all: i64) -> P {
        let [used, all] = [used, all].map(|amount| P::of(amount as f64));
        ((all - used) * P::of(100.0) / all).rounded_down()
    }

    #[test]
    fn an_estimate_is_right_or_in_doubt_and_seldom_in_doubt() {
        let (mut rng, mut doubts) = (rand_pcg::Pcg32::seed_from_u64(1), 0);
        for _ in 0..20_000 {
            let all = rng.random_range(1 << 20..1_i64 << 46);
            let beside_a_whole_percent = all * rng.random_range(1..100) / 100 + rng.random_range(-1..=1);
            assert_eq!(percent_left::<f32>(beside_a_whole_percent, all), DOUBT as f32);

            let used = rng.random_range(0..=all);
            let (estimate, truth) = (percent_left::<f32>(used, all), (all - used) * 100 / all);
            assert_eq!(percent_left::<f64>(used, all), truth as f64);
            assert!(estimate == truth as f32 || estimate == DOUBT as f32, "{used} of {all}");
            doubts += usize::from(estimate == DOUBT as f32);
        }
        assert!(doubts < 100, "{doubts}");
    }
}
