//! From a file's bytes to one JSON text for each of its documents.

use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::io::{self, Read};
use std::{fs::File, path::Path};

use super::InvalidFile;

/// A dump of 5,000 nodes and 150,000 pods with their managed fields is about 2.5 GiB.
const MOST_BYTES: u64 = 4 << 30;
/// A CRD's schema, the deepest thing in a real manifest, nests about 40 levels.
pub(crate) const MOST_DEPTH: usize = 100;
/// The parser keeps a copy of all that has an anchor.
const MOST_ANCHORED_NODES: usize = 5_000_000;

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub(crate) fn read_text(file: &Path) -> Result<String, InvalidFile> {
    let too_large = || io::Error::other(format!("it is larger than the limit of {} GiB", MOST_BYTES >> 30));
    let read = || {
        let (source, size): (Box<dyn Read>, u64) = if file == Path::new("-") {
            (Box::new(io::stdin()), 0)
        } else {
            (Box::new(File::open(file)?), file.metadata()?.len())
        };
        if size > MOST_BYTES {
            return Err(too_large());
        }
        let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source);
        let mut text = String::with_capacity(size as usize);
        if decoded.take(MOST_BYTES + 1).read_to_string(&mut text)? as u64 > MOST_BYTES {
            Err(too_large())
        } else {
            Ok(text)
        }
    };
    read().map_err(|error| InvalidFile::new(file, error))
}

/// Each document that is not empty, as JSON.
pub(crate) fn documents(text: &str) -> Result<Vec<Cow<'_, str>>, String> {
    // JSON is YAML too, but dumps are large and a JSON parser is many times quicker.
    let as_json = text.trim_start().starts_with('{').then(|| {
        let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
        values.map(|value| value.map(|value| Cow::Borrowed(value.get()))).collect::<Result<Vec<_>, _>>()
    });
    match as_json {
        Some(Ok(documents)) => Ok(documents),
        Some(Err(error)) if error.is_eof() => Err(error.to_string()),
        Some(Err(error)) => yaml_documents(text).map_err(|_| error.to_string()),
        None => yaml_documents(text),
    }
}

/// What a YAML file may come to once its aliases are expanded. It grows with the file, so that 150,000 pods may share
/// a spec while a small file of aliases to aliases is refused at once.
struct Expansion {
    nodes: usize,
    bytes: usize,
}

impl Expansion {
    fn allowed_for(text: &str) -> Self {
        Self { nodes: 250_000 + 2 * text.len(), bytes: ((16 << 20) + 20 * text.len()).min(MOST_BYTES as usize) }
    }

    /// Rewording is by text, because the transcoder has flattened the error and added a position for each level.
    fn explain(&self, error: &str) -> String {
        let position = error.find(" at line ").map(|start| error[start..].split(',').next().unwrap_or_default());
        let limits = [
            ("budget breached: Depth", format!("it nests deeper than the limit of {MOST_DEPTH} levels")),
            ("recursion limit", format!("it nests deeper than the limit of {MOST_DEPTH} levels")),
            ("alias replay limit", format!("its aliases add more than the limit of {} nodes", self.nodes)),
            ("budget breached: ScalarBytes", format!("its aliases expand past the limit of {} bytes", self.bytes)),
            (
                "budget breached: Recorded",
                format!("its anchors hold more than the limit of {MOST_ANCHORED_NODES} nodes"),
            ),
        ];
        match limits.into_iter().find(|(start, _)| error.starts_with(start)) {
            Some((_, limit)) => limit + position.unwrap_or_default(),
            None => error.splitn(3, " at line ").take(2).join(" at line "),
        }
    }
}

fn yaml_documents(text: &str) -> Result<Vec<Cow<'static, str>>, String> {
    let expansion = Expansion::allowed_for(text);
    // The other counts are already bounded by the file's length.
    let options = serde_saphyr::options! {
        // A snippet could quote a Secret.
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: expansion.nodes },
        budget: serde_saphyr::budget! {
            max_depth: MOST_DEPTH,
            max_total_scalar_bytes: expansion.bytes,
            max_recorded_anchor_events: MOST_ANCHORED_NODES,
            max_recorded_anchor_bytes: expansion.bytes,
            max_buffered_comment_events: usize::MAX,
            max_total_comment_bytes: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents: Vec<AsJson> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| expansion.explain(&error.to_string()))?;
    Ok(documents.into_iter().map(|document| Cow::Owned(document.0)).collect())
}

/// Any value, rewritten as JSON while it is parsed. A tree of a large List would take ten times the memory.
struct AsJson(String);

impl<'de> Deserialize<'de> for AsJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::to_string(&serde_transcode::Transcoder::new(deserializer)).map(Self).map_err(de::Error::custom)
    }
}
