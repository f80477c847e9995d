//! The headers that let a query in.

use plimsoll_core::load::{Access, Secret};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Request, RequestBuilder};
use std::path::Path;

use super::error::Error;

/// Shorter values occur in any text by chance.
const SHORTEST_SECRET: usize = 4;

/// The secrets that were sent with one request.
pub(super) struct Sent(Vec<String>);

impl Sent {
    /// A gateway may quote what it refused.
    pub(super) fn strike_from(&self, text: &str) -> String {
        let secrets = self.0.iter().filter(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "<redacted>"))
    }
}

/// Reads the secrets as they are now, and adds them to the request.
pub(super) fn authorize(mut request: RequestBuilder, access: &Access) -> Result<(Request, Sent), Error> {
    let (mut headers, mut sent) = (HeaderMap::new(), Vec::new());
    for (name, value) in &access.headers {
        // What was meant as a value may have ended up in the name, so that is not quoted.
        let name = HeaderName::try_from(name.trim())
            .map_err(|_| Error::Credentials("a header's name may hold only letters, digits and dashes".into()))?;
        let value = header_value(read(value)?.trim(), &format!("the header {name}"))?;
        headers.insert(name, value);
    }
    if usize::from(headers.contains_key(AUTHORIZATION)) + access.token.iter().len() + access.basic_auth.iter().len() > 1
    {
        let message = "give only one of a token, a user with a password, and an Authorization header";
        return Err(Error::Credentials(message.into()));
    }
    if let Some(token) = &access.token {
        headers.insert(AUTHORIZATION, header_value(&format!("Bearer {}", read(token)?.trim()), "the token")?);
    }
    if let Some((user, password)) = &access.basic_auth {
        let password = read(password)?;
        request = request.basic_auth(user, Some(&password));
        sent.push(password);
    }
    let request = request.headers(headers).build()?;
    let values = request.headers().values().filter(|value| value.is_sensitive());
    sent.extend(values.filter_map(|value| Some(value.to_str().ok()?.rsplit(' ').next()?.to_owned())));
    sent.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    Ok((request, Sent(sent)))
}

fn header_value(text: &str, what: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| Error::Credentials(format!("{what} must be one line, without control characters")))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Without what an editor or `echo` puts around it.
fn read(secret: &Secret) -> Result<String, Error> {
    let text = match secret {
        Secret::Literal(text) => text.clone(),
        Secret::File(path) => read_file(path)?,
        Secret::Env(name) => std::env::var(name)
            .map_err(|_| Error::Credentials(format!("the environment variable {name:?} is not set")))?,
        _ => return Err(Error::Credentials("this kind of secret cannot be read".into())),
    };
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

pub(super) fn read_file(path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|cause| Error::File { path: path.to_owned(), cause })
}
