//! The label matchers with which a user picks one cluster's series.

use regex_lite::Regex;
use std::fmt::Write as _;

use super::error::Error;

/// A value may be bare, because a shell or YAML takes the quotes off.
const MATCHER: &str = r#"^\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*(?:("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`)|([\w.:/*+|-]+))\s*(?:,|$)"#;

/// The matchers as PromQL, each followed by a comma. Nothing but matchers gets through.
pub(super) fn parse(text: &str) -> Result<String, Error> {
    let matcher = Regex::new(MATCHER).expect("a valid pattern");
    let text = text.trim();
    let mut rest = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text);
    let mut matchers = String::new();
    while !rest.trim().is_empty() {
        let found = matcher.captures(rest).ok_or_else(|| Error::Selector(rest.trim().into()))?;
        let value = found.get(3).map_or_else(|| format!("\"{}\"", &found[4]), |quoted| quoted.as_str().to_owned());
        let _ = write!(matchers, "{}{}{value},", &found[1], &found[2]);
        rest = &rest[found[0].len()..];
    }
    Ok(matchers)
}
