//! The digest by which an exporter says which pods its figures account for.

use xxhash_rust::xxh64::{Xxh64, xxh64};

use crate::object::{Name, ObjectKey};

/// The `nodeTopologyPodsFingerprint` of a set of pods, in any order.
///
/// ```
/// # use plimsoll_core::{numa::fingerprint, object::ObjectKey};
/// let pods = [ObjectKey::new("shop", "web-0"), ObjectKey::new("shop", "web-1"), ObjectKey::new("kube-system", "dns")];
/// assert_eq!(fingerprint(&pods), "pfp0v00154931a091446ef7d");
/// ```
pub fn fingerprint<'a>(pods: impl IntoIterator<Item = &'a ObjectKey>) -> Name {
    let mut digests: Vec<u64> =
        pods.into_iter().map(|pod| xxh64(pod.name.as_bytes(), xxh64(pod.namespace.as_bytes(), 0))).collect();
    digests.sort_unstable();
    let mut total = Xxh64::new(0);
    digests.iter().for_each(|digest| total.update(&digest.to_le_bytes()));
    smol_str::format_smolstr!("pfp0v001{:016x}", total.digest())
}
