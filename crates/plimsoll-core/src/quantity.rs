//! Kubernetes quantities (`250m`, `1.5Gi`, `12e6`), parsed exactly.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::{fmt, iter, ops, str::FromStr};

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS_PER_UNIT;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An exact amount, kept in billionths. Finer digits round away from zero, and magnitudes stop at 2⁶³ − 1.
///
/// ```
/// # use plimsoll_core::quantity::Quantity;
/// let quantity: Quantity = "1.1Ki".parse()?;
/// assert_eq!(quantity.units(), 1127);
/// # Ok::<(), plimsoll_core::quantity::InvalidQuantity>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity {
    nanos: i128,
}

/// Text that is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a quantity: write a number and at most one of m, k, M, G, T, Ki, Mi, Gi or Ti, such as 500m or 2Gi"
)]
pub struct InvalidQuantity(String);

impl Quantity {
    /// Nothing.
    pub const ZERO: Self = Self { nanos: 0 };

    /// That many whole units: cores, bytes or devices.
    pub const fn from_units(units: i64) -> Self {
        Self { nanos: units as i128 * NANOS_PER_UNIT }
    }

    /// That many thousandths.
    pub const fn from_millis(millis: i64) -> Self {
        Self { nanos: millis as i128 * NANOS_PER_MILLI }
    }

    /// Whole units, rounded away from zero.
    pub fn units(self) -> i64 {
        self.steps_of(NANOS_PER_UNIT)
    }

    /// Thousandths, rounded away from zero.
    pub fn millis(self) -> i64 {
        self.steps_of(NANOS_PER_MILLI)
    }

    /// The nearest floating-point number of units.
    pub fn as_f64(self) -> f64 {
        self.nanos as f64 / NANOS_PER_UNIT as f64
    }

    /// The least multiple of `step` that is not below this. A step that is not positive changes nothing.
    pub(crate) fn next_multiple_of(self, step: Self) -> Self {
        if step > Self::ZERO { Self::capped(self.nanos + (-self.nanos).rem_euclid(step.nanos)) } else { self }
    }

    fn steps_of(self, step: i128) -> i64 {
        let steps = self.nanos.unsigned_abs().div_ceil(step.unsigned_abs());
        i64::try_from(steps).unwrap_or(i64::MAX) * self.nanos.signum() as i64
    }

    fn capped(nanos: i128) -> Self {
        Self { nanos: nanos.clamp(-MAX_NANOS, MAX_NANOS) }
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim()).ok_or_else(|| InvalidQuantity(text.chars().take(64).collect()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (power_of_two, power_of_ten) = scale(suffix)?;
    let digits = whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0');
    let nanos = nanos(digits, power_of_two, power_of_ten + 9 - fraction.len() as i64);
    Some(Quantity::capped(if text.starts_with('-') { -nanos } else { nanos }))
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i64)> {
    if let Some(index) = BINARY_SUFFIXES.iter().position(|&known| known == suffix) {
        Some((10 * (index as u32 + 1), 0))
    } else if let Some(index) = DECIMAL_SUFFIXES.iter().position(|&known| known == suffix) {
        Some((0, 3 * index as i64 - 9))
    } else {
        Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()))
    }
}

/// `ceil(digits × 2^power_of_two × 10^power_of_ten)`, saturating, for any number of digits.
fn nanos(mut digits: impl DoubleEndedIterator<Item = u8>, power_of_two: u32, power_of_ten: i64) -> i128 {
    let factor = 1_i128 << power_of_two;
    // Long multiplication of the digits below the point, keeping only the carry and whether anything was left over.
    let (mut carry, mut inexact) = (0, false);
    for _ in power_of_ten..0 {
        let digit = digits.next_back();
        if digit.is_none() && carry == 0 {
            break;
        }
        let product = i128::from(digit.unwrap_or(0)) * factor + carry;
        inexact |= product % 10 != 0;
        carry = product / 10;
    }
    let whole = digits.fold(0_i128, |sum, digit| sum.saturating_mul(10).saturating_add(digit.into()));
    let shift = 10_i128.saturating_pow(power_of_ten.clamp(0, 64) as u32);
    whole.saturating_mul(factor).saturating_mul(shift).saturating_add(carry + i128::from(inexact))
}

/// Uses the suffix that leaves the smallest whole number.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let largest = |first: i128, base: i128, suffixes: &[&'static str]| {
            let steps = iter::successors(Some(first), |step| step.checked_mul(base));
            let exact = steps.zip(suffixes).take_while(|(step, _)| self.nanos % step == 0);
            exact.last().map(|(step, suffix)| (self.nanos / step, *suffix))
        };
        let forms = [largest(1, 1000, &DECIMAL_SUFFIXES), largest(1024 * NANOS_PER_UNIT, 1024, &BINARY_SUFFIXES)];
        match forms.into_iter().flatten().min_by_key(|(count, _)| count.abs()) {
            Some((count, suffix)) if count != 0 => f.pad(&format!("{count}{suffix}")),
            _ => f.pad("0"),
        }
    }
}

impl ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::capped(self.nanos + other.nanos)
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::capped(self.nanos - other.nanos)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber)
    }
}

struct TextOrNumber;

impl de::Visitor<'_> for TextOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 500m or 2Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        Ok(Quantity::capped(i128::from(number) * NANOS_PER_UNIT))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        Ok(Quantity::capped(i128::from(number) * NANOS_PER_UNIT))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        // The shortest text that reads back as this number is what the user typed.
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_has_its_exact_value() {
        for (text, millis) in [
            ("1", 1000),
            ("1.", 1000),
            (".5", 500),
            ("+1.5", 1500),
            ("-250m", -250),
            (" 2k ", 2_000_000),
            ("1E3", 1_000_000),
            ("12e-3", 12),
            ("1.5Ki", 1_536_000),
            ("0.1", 100),
            ("0e999999999", 0),
        ] {
            assert_eq!(quantity(text), Quantity::from_millis(millis), "{text}");
        }
        assert_eq!(quantity("1E").units(), 1_000_000_000_000_000_000);
    }

    #[test]
    fn conversions_round_up() {
        assert_eq!(quantity("0.1m").millis(), 1);
        assert_eq!(quantity("100m").units(), 1);
        assert_eq!(quantity("1.1Ki").units(), 1127);
        assert_eq!(quantity("1e-2000000000"), quantity("1n"));
        assert_eq!(quantity("0.0000000000001Ki"), quantity("1n"));
        assert_eq!(quantity("1.00000000000000000000000000000000000000000001Gi").units(), (1 << 30) + 1);
    }

    #[test]
    fn huge_values_stop_at_the_largest_integer() {
        for text in ["8Ei", "100000Ei", "1e2000000000", &"9".repeat(500)] {
            assert_eq!(quantity(text).units(), i64::MAX, "{text}");
        }
    }

    #[test]
    fn what_kubernetes_refuses_is_refused() {
        for text in ["", ".", "1K", "1ki", "1 Gi", "1GB", "1e1.5", "1.2.3", "Mi", "--1", "1e", "1,5", "१"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_shortest_exact_form_is_printed() {
        for (text, printed) in
            [("1.5", "1500m"), ("1000m", "1"), ("1.5Gi", "1536Mi"), ("500M", "500M"), ("0Gi", "0"), ("-2Ki", "-2Ki")]
        {
            assert_eq!(quantity(text).to_string(), printed);
        }
    }
}
