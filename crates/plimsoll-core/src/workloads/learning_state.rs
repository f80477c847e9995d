//! The bytes of `status.learningState`: a marker, a format version, a checksum and the learner in postcard encoding.
//!
//! The layout of [`Learner`] and all that it holds is the stored format. To change it, raise the version and keep a
//! reader for the old one; the samples among the test data must go on opening.

use xxhash_rust::xxh64::xxh64;

use super::learner::Learner;

const MARKER: &[u8] = b"plimsoll";
const VERSION: u8 = 1;
/// Base64 makes 32 KiB of this.
const MAX_BYTES: usize = 24 << 10;

/// What a stored state turned out to be.
#[derive(Debug, PartialEq)]
pub(super) enum Stored {
    Nothing,
    Learned(Learner),
    /// Another program's, or damaged.
    Unreadable,
    /// A later release's, which a rollback must not destroy.
    Newer,
}

/// `None` if the learner does not fit, which its limits on containers and rows rule out for real container names.
pub(super) fn encode(learner: &Learner) -> Option<Vec<u8>> {
    let body = postcard::to_stdvec(learner).ok()?;
    let bytes = [MARKER, &[VERSION], &xxh64(&body, 0).to_le_bytes(), &body].concat();
    (bytes.len() <= MAX_BYTES).then_some(bytes)
}

pub(super) fn decode(bytes: &[u8]) -> Stored {
    match bytes.strip_prefix(MARKER).and_then(<[u8]>::split_first) {
        _ if bytes.is_empty() => Stored::Nothing,
        Some((&version, _)) if version > VERSION => Stored::Newer,
        Some((&VERSION, rest)) if bytes.len() <= MAX_BYTES => checked(rest).map_or(Stored::Unreadable, Stored::Learned),
        _ => Stored::Unreadable,
    }
}

fn checked(bytes: &[u8]) -> Option<Learner> {
    let (checksum, body) = bytes.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == xxh64(body, 0)).then(|| postcard::from_bytes(body).ok())?
}
