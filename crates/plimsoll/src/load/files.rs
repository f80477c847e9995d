//! Recorded load, for working without a cluster.

use plimsoll_api::load_watcher::Reply;
use plimsoll_api::manifests::{Document, InvalidFile};
use plimsoll_api::metrics::{NodeMetrics, PodMetrics};
use plimsoll_core::load::LoadReport;
use std::path::Path;

/// Takes the NodeMetrics and PodMetrics out of `documents`, and adds a saved load-watcher reply. `None` if there is
/// neither.
pub(crate) fn from_files(
    documents: &mut Vec<Document>,
    namespace: &str,
    reply: Option<&Path>,
) -> Result<Option<LoadReport>, InvalidFile> {
    let mut report = LoadReport::default();
    let is_metrics = |document: &mut Document| matches!(&*document.kind, "NodeMetrics" | "PodMetrics");
    for document in documents.extract_if(.., is_metrics) {
        match &*document.kind {
            "NodeMetrics" => report.nodes.extend(document.parse::<NodeMetrics>()?.into_reading()),
            _ => report.pods.extend(document.parse::<PodMetrics>()?.into_usage(namespace)),
        }
    }
    if let Some(file) = reply {
        report.nodes.extend(Reply::read(file)?.into_readings());
    }
    Ok((reply.is_some() || report != LoadReport::default()).then_some(report))
}
