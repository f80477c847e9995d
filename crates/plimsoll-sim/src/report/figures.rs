//! Numbers, to the precision that a reader can use.

#![expect(missing_docs, reason = "each is named for what it prints")]

use itertools::Itertools;

pub fn count(count: u64) -> String {
    count.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn amount(value: f64) -> String {
    match value {
        100.0.. => count(value.round() as u64),
        _ if value >= 1.0 || value == 0.0 => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

pub fn money(value: f64) -> String {
    if value >= 100.0 { format!("${}", amount(value)) } else { format!("${value:.2}") }
}

pub fn percent(share: f64) -> String {
    match 100.0 * share {
        percent @ 1.0.. => format!("{percent:.1}%"),
        percent @ 0.0005.. => format!("{percent:.3}%"),
        1e-7.. => "<0.001%".to_owned(),
        _ => "0%".to_owned(),
    }
}

pub fn hours(hours: f64) -> String {
    match hours {
        48.0.. => format!("{} days", amount(hours / 24.0)),
        2.0.. => format!("{hours:.1} h"),
        _ if hours >= 2.0 / 60.0 => format!("{:.0} min", hours * 60.0),
        _ => format!("{:.0} s", hours * 3600.0),
    }
}

pub fn signed(value: f64, format: fn(f64) -> String) -> String {
    format!("{}{}", if value < 0.0 { '-' } else { '+' }, format(value.abs()))
}

/// The next of 1, 2, 5, 10, 20 and so on.
pub fn round_step(at_least: f64) -> f64 {
    let power = 10f64.powf(at_least.max(0.01).log10().floor());
    [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|step| *step >= at_least).unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_harm_is_never_rounded_to_none() {
        assert_eq!([0.0, 1e-8, 2e-5, 0.031].map(percent), ["0%", "<0.001%", "0.002%", "3.1%"]);
    }

    #[test]
    fn large_figures_are_grouped() {
        assert_eq!([money(1_234_567.8), money(7.5), signed(-1000.0, money)], ["$1,234,568", "$7.50", "-$1,000"]);
    }
}
