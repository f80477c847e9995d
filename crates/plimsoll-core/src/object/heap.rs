//! The memory that a container's runtime was told it may use.

use serde::{Deserialize, Serialize};

use super::Name;
use crate::units::Bytes;

/// The most heap that a runtime will grow to, as derived from its container's arguments and environment.
///
/// Which of several settings a start script passes on cannot be seen, so each kind is kept and the largest counts.
/// Snapshots store this, and it holds nothing else of the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Heap {
    /// Whose heap it is.
    pub runtime: Runtime,
    /// An amount that is given outright, as by `-Xmx`.
    pub bytes: Bytes,
    /// A share of the memory limit at the time that the process starts.
    pub percent_of_limit: u32,
    /// The same of the memory request.
    pub percent_of_request: u32,
    /// The name of a setting whose value cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<Name>,
}

/// A runtime that fixes the size of its heap as it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[expect(missing_docs, reason = "these are the runtimes' own names")]
#[non_exhaustive]
pub enum Runtime {
    #[default]
    #[display("JVM")]
    Jvm,
    Go,
    Node,
    #[display(".NET")]
    DotNet,
}

impl Heap {
    /// The heap of a process that starts with this memory request and limit. A share of no limit promises nothing.
    pub fn size(&self, request: Bytes, limit: Option<Bytes>) -> Bytes {
        let share = |of: Bytes, percent: u32| Bytes(of.0.saturating_mul(percent.into()) / 100);
        let of_limit = share(limit.unwrap_or_default(), self.percent_of_limit);
        self.bytes.max(of_limit).max(share(request, self.percent_of_request))
    }

    /// The same with what the runtime needs beside it: the collector's tables, code and stacks.
    pub fn footprint(&self, request: Bytes, limit: Option<Bytes>) -> Bytes {
        let beside = Bytes::mib(if self.runtime == Runtime::Jvm { 256 } else { 64 });
        match self.size(request, limit).0 {
            ..=0 => Bytes(0),
            heap => Bytes(heap.saturating_add(heap / 10 + beside.0)),
        }
    }
}
