//! The bytes of `status.learningState`: a marker, a format version, a checksum and the learner in postcard encoding.
//!
//! The layout is in [`stored`]. A new one takes a new version, and the samples among the test data must go on opening.

use serde::de::DeserializeOwned;
use xxhash_rust::xxh64::xxh64;

use super::learner::Learner;
use super::stored;

const MARKER: &[u8] = b"plimsoll";
const VERSION: u8 = 2;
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
    let body = postcard::to_stdvec(&stored::Learner::from(learner.clone())).ok()?;
    let bytes = [MARKER, &[VERSION], &xxh64(&body, 0).to_le_bytes(), &body].concat();
    (bytes.len() <= MAX_BYTES).then_some(bytes)
}

pub(super) fn decode(bytes: &[u8]) -> Stored {
    match bytes.strip_prefix(MARKER).and_then(<[u8]>::split_first) {
        _ if bytes.is_empty() => Stored::Nothing,
        Some((&version, _)) if version > VERSION => Stored::Newer,
        _ if bytes.len() > MAX_BYTES => Stored::Unreadable,
        Some((1, rest)) => checked::<stored::HeadV1>(rest).map_or(Stored::Unreadable, Stored::Learned),
        Some((2, rest)) => checked::<stored::Head>(rest).map_or(Stored::Unreadable, Stored::Learned),
        _ => Stored::Unreadable,
    }
}

fn checked<H: DeserializeOwned + Into<stored::Head>>(bytes: &[u8]) -> Option<Learner> {
    let (checksum, body) = bytes.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == xxh64(body, 0))
        .then(|| postcard::from_bytes::<stored::Learner<H>>(body).ok())?
        .map(Into::into)
}

impl crate::object::scaler::HybridScaler {
    /// When usage last led to a decision, as far as the stored learning state knows.
    pub fn last_decided(&self) -> Option<jiff::Timestamp> {
        let Stored::Learned(learner) = decode(&self.learning_state) else { return None };
        jiff::Timestamp::from_second(learner.decided).ok().filter(|_| learner.decided != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_of_a_released_state_is_lost() {
        let samples: [&[u8]; 2] = [
            include_bytes!("../../tests/workloads/states/v1-forecast.bin"),
            include_bytes!("../../tests/workloads/states/v1-q-learning.bin"),
        ];
        for sample in samples {
            let Stored::Learned(learner) = decode(sample) else { panic!("it does not open") };
            assert_eq!(decode(&encode(&learner).unwrap()), Stored::Learned(learner.clone()));
            // Version 2 differs only in each container's head, and these samples have one container.
            let (old, new) = (sample, encode(&learner).unwrap());
            let shared = MARKER.len() + 9 + 1 + "_app".len() + 32;
            assert_eq!((&new[17..shared], &new[shared + 18..]), (&old[17..shared], &old[shared + 16..]));
        }
    }

    #[test]
    fn nothing_of_a_state_of_version_2_is_lost() {
        let sample = include_bytes!("../../tests/workloads/states/v2-cron-job.bin");
        let Stored::Learned(mut learner) = decode(sample) else { panic!("it does not open") };
        assert_eq!(encode(&learner).unwrap(), sample);
        let app = learner.container("app").unwrap();
        assert_eq!(
            (app.want.request.cpu, app.want(0).startup_cpu.round(), app.has_finished_a_run),
            (1100.0, 919.0, true)
        );
    }
}
