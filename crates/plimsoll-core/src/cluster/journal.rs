//! Which nodes have changed, so that a cached answer is repaired rather than computed again.

use itertools::{Either, Itertools};

use super::NodeId;

/// A reader that has fallen further behind than this may as well start over.
const KEPT: usize = 8192;

/// A bounded log of changed nodes. Rolling a trial back adds to it, so a reader never needs to know about trials.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    dropped: u64,
    entries: Vec<NodeId>,
}

/// What a reader of a [`Journal`] has to look at again.
#[derive(Clone, Copy, Debug)]
pub enum Changed<'a> {
    /// Every node. Whatever the reader has is void, and may even belong to another key.
    All,
    /// These nodes, some of them repeated, and some perhaps gone.
    Nodes(&'a [NodeId]),
}

impl Changed<'_> {
    /// The ids to look at, given the cluster's width.
    pub fn ids(self, width: usize) -> impl Iterator<Item = NodeId> {
        match self {
            Self::All => Either::Left((0..width).map(NodeId::new)),
            Self::Nodes(nodes) => Either::Right(nodes.iter().copied().dedup()),
        }
    }
}

impl Journal {
    pub(super) fn record(&mut self, node: NodeId) {
        if self.entries.len() == 2 * KEPT {
            self.entries.drain(..KEPT);
            self.dropped += KEPT as u64;
        }
        self.entries.push(node);
    }

    /// Records a change that may concern any node.
    pub(super) fn record_all(&mut self) {
        self.dropped = self.position() + 1;
        self.entries.clear();
    }

    /// How many changes there have ever been.
    pub fn position(&self) -> u64 {
        self.dropped + self.entries.len() as u64
    }

    /// What has changed since [`Self::position`] returned this.
    pub fn since(&self, position: u64) -> Changed<'_> {
        let kept = position.checked_sub(self.dropped).and_then(|start| self.entries.get(start as usize..));
        kept.map_or(Changed::All, Changed::Nodes)
    }
}
