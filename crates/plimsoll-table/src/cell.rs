//! Numbers and times as people and spreadsheets write them. Errors complete the sentence "the column is ...".

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// 1 January 3000, in Unix seconds.
const LATEST: i64 = 32_503_680_000;

/// Whether a cell says that there was no measurement.
pub(super) fn is_missing(text: &str) -> bool {
    ["", "-", "nan", "na", "n/a", "#n/a", "null", "none"].iter().any(|mark| text.eq_ignore_ascii_case(mark))
}

/// A number that is not negative. `decimal_comma` says that the file's separator suggests such a locale.
pub(super) fn number(text: &str, decimal_comma: bool) -> Result<f64, &'static str> {
    let value = match text.parse() {
        Ok(value) => value,
        Err(_) => without_grouping(text, decimal_comma)?.parse::<f64>().map_err(|_| "not a number")?,
    };
    match value {
        _ if !value.is_finite() => Err("not a finite number"),
        _ if value < 0.0 => Err("negative"),
        _ => Ok(value.abs()),
    }
}

pub(super) fn money(text: &str, decimal_comma: bool) -> Result<f64, &'static str> {
    number(text.trim_matches(['$', '€', '£', '¥']).trim(), decimal_comma)
}

/// A [`number`] that runs into the thousands and seldom has a fraction, so `1.800` may well be 1800 in such a locale.
pub(super) fn count(text: &str, decimal_comma: bool) -> Result<f64, &'static str> {
    match text.split_once('.') {
        Some((whole, fraction)) if decimal_comma && could_be_thousands(whole, fraction) => {
            Err("ambiguous: write it with no thousands separator")
        }
        _ => number(text, decimal_comma),
    }
}

fn could_be_thousands(whole: &str, fraction: &str) -> bool {
    whole.len() <= 3 && !whole.starts_with('0') && fraction.len() == 3
}

/// Drops thousands separators and turns a decimal comma into a point.
fn without_grouping(text: &str, decimal_comma: bool) -> Result<String, &'static str> {
    let text = text.replace(|c: char| c.is_whitespace() || c == '\'' || c == '’', "").replace('−', "-");
    let Some(last) = text.rfind([',', '.']) else { return Ok(text) };
    let (whole, fraction) = (&text[..last], &text[last + 1..]);
    let (whole, fraction) = if whole.contains(&text[last..=last]) { (&*text, "0") } else { (whole, fraction) };
    if whole.split([',', '.']).skip(1).any(|group| group.len() != 3) {
        return Err("not a number");
    }
    if could_be_thousands(whole, fraction) && !decimal_comma {
        return Err("ambiguous: write it with a decimal point and no thousands separator");
    }
    Ok(format!("{}.{fraction}", whole.replace([',', '.'], "")))
}

/// A Unix time, or a date that starts with its year, cut to a whole second. One without an offset is in UTC.
pub(super) fn time(text: &str, decimal_comma: bool) -> Result<Timestamp, &'static str> {
    let seconds = match number(text, decimal_comma) {
        // Seconds pass 10^11 in the year 5138, and milliseconds did so in 1973.
        Ok(count) => [1.0, 1e3, 1e6, 1e9].map(|unit| count / unit).into_iter().find(|s| *s < 1e11).map(|s| s as i64),
        Err("negative") => return Err("negative"),
        Err(_) => date(text).map(Timestamp::as_second),
    };
    seconds
        .filter(|seconds| (0..LATEST).contains(seconds))
        .and_then(|seconds| Timestamp::from_second(seconds).ok())
        .ok_or("not a time: write Unix seconds or RFC 3339, as in 2024-05-31T14:00:00Z")
}

/// What the times of a file have looked like so far. A spreadsheet's day numbers would pass for seconds.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Times {
    #[default]
    Unsettled,
    /// All are the days of 2000 to 2099, and some have a time of day.
    DayNumbers,
    Other,
}

impl Times {
    pub(super) fn with(self, text: &str, decimal_comma: bool) -> Self {
        if self == Self::Other {
            return self;
        }
        match number(text, decimal_comma).ok().filter(|day| (36_526.0..73_051.0).contains(day)) {
            Some(day) if day.fract() > 0.0 => Self::DayNumbers,
            Some(_) => self,
            None => Self::Other,
        }
    }
}

fn date(text: &str) -> Option<Timestamp> {
    let text = text.trim_end_matches("UTC").trim_end().replace('/', "-");
    let text = text.replace(" +", "+").replace(" -", "-");
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_any_locale() {
        for text in ["1234567.5", "1,234,567.5", "1.234.567,5", "1 234 567,5", "1'234'567.5", "1.2345675E+06"] {
            assert_eq!(number(text, false), Ok(1_234_567.5), "{text}");
        }
        assert_eq!(number("1,234,567", false), Ok(1_234_567.0));
        assert_eq!(number("0,125", false), Ok(0.125));
    }

    #[test]
    fn a_comma_before_three_digits_needs_the_separator_to_settle_it() {
        assert_eq!(number("1,234", true), Ok(1.234));
        assert!(number("1,234", false).unwrap_err().starts_with("ambiguous"));
    }

    #[test]
    fn what_is_no_amount_is_refused() {
        for text in ["-1", "−0,5", "inf", "1e999", "1,2,3", "05.08.2013", "two", "5%"] {
            assert!(number(text, false).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_read_in_every_unambiguous_spelling() {
        for text in [
            "1375660800",
            "1375660800.25",
            "1375660800000",
            "1375660800000000000",
            "2013-08-05T00:00:00Z",
            "2013-08-05T02:00:00.5+02:00",
            "2013-08-04 20:00:00 -0400",
            "2013-08-05 00:00:00 UTC",
            "2013/08/05 00:00",
            "2013-08-05",
        ] {
            assert_eq!(time(text, false).map(Timestamp::as_second), Ok(1_375_660_800), "{text}");
        }
        assert!(time("05/08/2013 00:00", false).is_err());
    }
}
