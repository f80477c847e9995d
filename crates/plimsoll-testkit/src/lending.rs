//! Borrowers, and the offer that they are placed on.

use serde_json::Value;
use std::time::Duration;

use crate::{Api, PodBuilder, pod, wait_for, wait_within};

/// The default name of lent CPU, counted in millicores.
pub const LENT_CPU: &str = "resource.katalyst.kubewharf.io/reclaimed_millicpu";
/// The default name of lent memory.
pub const LENT_MEMORY: &str = "resource.katalyst.kubewharf.io/reclaimed_memory";

/// More refusals than this are no accident of timing.
const MOST_REPLACEMENTS: usize = 3;

/// A [`pod`] that requests only lent capacity.
pub fn borrower(name: &str, millicores: u32, memory: &str) -> PodBuilder {
    pod(name).resource(LENT_CPU, &millicores.to_string()).resource(LENT_MEMORY, memory)
}

impl Api {
    /// Creates a borrower, and returns it once it runs. An emulated node's offer often falls to zero, and if it does between
    /// binding and admission, the kubelet fails the pod. It is then replaced, as its Job would do.
    #[track_caller]
    pub fn run_borrower(&self, borrower: &PodBuilder) -> Value {
        let created = self.create(borrower.clone());
        let path = format!("/api/v1/namespaces/default/pods/{}", created["metadata"]["name"].as_str().expect("a name"));
        let mut replacements = 0..MOST_REPLACEMENTS;
        wait_within(Duration::from_secs(240), "the borrower to run", || {
            let pod = self.get(&path);
            if [LENT_CPU, LENT_MEMORY].iter().any(|lent| pod["status"]["reason"] == format!("OutOf{lent}")) {
                assert!(replacements.next().is_some(), "the kubelet keeps refusing the borrower: {}", pod["status"]);
                self.delete(&path);
                wait_for("the failed borrower to go", || self.find(&path).is_none());
                self.create(borrower.clone());
            }
            (pod["status"]["phase"] == "Running").then_some(pod)
        })
    }

    /// The millicores that a node offers to borrowers.
    #[track_caller]
    pub fn offered_millicores(&self, node: &str) -> u32 {
        let node = self.node(node);
        // The API server writes 2000 as 2k.
        let amount = node["status"]["allocatable"][LENT_CPU].as_str().unwrap_or("0").replace('k', "000");
        amount.parse().expect("a whole number of millicores")
    }
}
