//! Changing a claim whose opaque configuration is not in Go's own spelling of JSON.
//!
//! The API server keeps the bytes that the author sent, spells them anew for any patch or JSON update, and then refuses
//! that as a change to an immutable field. Only protobuf carries them through untouched.

use futures::{AsyncReadExt, pin_mut};
use plimsoll_core::object::{Consumer, ObjectKey, ResourceClaim};

use super::{API_VERSION, CLAIMS};
use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, object_url};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

/// Field numbers, from the envelope inwards.
const VERSION: &[usize] = &[2, 1, 6];
const ANNOTATIONS: &[usize] = &[2, 1, 12];
const FINALIZERS: &[usize] = &[2, 1, 14];
const RESERVED_FOR: &[usize] = &[2, 3, 2];

pub(in crate::live) enum Edit<'a> {
    Protect(bool),
    Reserve(&'a [Consumer]),
    Annotate(&'a str, &'a str),
}

/// Makes an edit if the claim still has this version, and returns the claim as JSON.
pub(in crate::live) async fn update(
    api: &ApiServer,
    key: &ObjectKey,
    version: &str,
    edit: Edit<'_>,
) -> Result<String, ApiError> {
    let (url, mut read) = (object_url(API_VERSION, CLAIMS, key), Vec::new());
    let stream = api.stream(Call::read("get", CLAIMS, &url).accepting(PROTOBUF)).await?;
    pin_mut!(stream);
    stream.read_to_end(&mut read).await.map_err(|error| api.error("get", CLAIMS, None, error))?;
    let edited = read.strip_prefix(MAGIC).and_then(|claim| edited(claim, version, &edit));
    let body = [MAGIC, &edited.ok_or_else(|| api.error("get", CLAIMS, None, "the reply is not protobuf"))?].concat();
    let (resource, url) = match edit {
        Edit::Reserve(_) => ("resourceclaims/status", url + "/status"),
        _ => (CLAIMS, url),
    };
    api.send(Call::update(resource, &url, &()).carrying(PROTOBUF, body)).await
}

fn edited(claim: &[u8], version: &str, edit: &Edit) -> Option<Vec<u8>> {
    let claim = rewrite(claim, VERSION, &|values| *values = vec![version.into()])?;
    match *edit {
        Edit::Protect(is_wanted) => rewrite(&claim, FINALIZERS, &|values| {
            values.retain(|finalizer| finalizer != ResourceClaim::FINALIZER.as_bytes());
            values.extend(is_wanted.then(|| ResourceClaim::FINALIZER.into()));
        }),
        Edit::Reserve(consumers) => rewrite(&claim, RESERVED_FOR, &|values| {
            let entry = |it: &Consumer| message(&[(1, &it.api_group), (3, &it.resource), (4, &it.name), (5, &it.uid)]);
            *values = consumers.iter().map(entry).collect();
        }),
        // Of two entries with one key, the later counts.
        Edit::Annotate(key, value) => {
            rewrite(&claim, ANNOTATIONS, &|values| values.push(message(&[(1, key), (2, value)])))
        }
    }
}

/// Changes the strings or messages at the end of a path of fields, and copies all else.
fn rewrite(mut rest: &[u8], path: &[usize], change: &dyn Fn(&mut Vec<Vec<u8>>)) -> Option<Vec<u8>> {
    let ((&field, inner), mut written, mut values) = (path.split_first()?, Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (start, key) = (rest, prost::decode_length_delimiter(&mut rest).ok()?);
        // Kubernetes has only numbers, and values that begin with their length.
        let number = prost::decode_length_delimiter(&mut rest).ok().filter(|_| matches!(key % 8, 0 | 2))?;
        let value = rest.split_off(..if key % 8 == 2 { number } else { 0 })?;
        match key / 8 == field {
            true => values.push(value.to_vec()),
            false => written.extend(&start[..start.len() - rest.len()]),
        }
    }
    match inner {
        [] => change(&mut values),
        _ => values = vec![rewrite(&values.concat(), inner, change)?],
    }
    values.iter().for_each(|value| append(&mut written, field, value));
    Some(written)
}

fn message(fields: &[(usize, &str)]) -> Vec<u8> {
    let mut written = Vec::new();
    fields.iter().for_each(|(field, text)| append(&mut written, *field, text.as_bytes()));
    written
}

fn append(written: &mut Vec<u8>, field: usize, value: &[u8]) {
    for number in [field * 8 + 2, value.len()] {
        prost::encode_length_delimiter(number, written).expect("a vector grows");
    }
    written.extend(value);
}
