//! What a scheduling plugin is.

use dyn_clone::DynClone;
use jiff::SignedDuration;
use std::{any::Any, fmt::Debug, sync::Arc};

use super::{Feasible, Reason, Scores};
use crate::cluster::{Cluster, NodeSet, SizedPod};
use crate::load::LoadSource;
use crate::object::{Kind, Node, Pod};

/// A rule about where pods go. It implements the methods for the [`Point`]s that it lists.
///
/// Each method is called once for a pod and is given all the nodes. [`Feasible::retain`] and [`Scores::add_by`] turn a
/// rule about one node into that form. The cluster may be in a trial, so an answer must follow from it alone:
/// `&mut self` is for caches that follow the cluster's journals.
pub trait Plugin: Any + Debug + DynClone + Send {
    /// The name that a KubeSchedulerConfiguration knows it by.
    fn name(&self) -> &'static str;

    /// The extension points at which a configuration may enable it.
    fn points(&self) -> &'static [Point];

    /// Refuses the pod outright, or narrows the nodes before any filter runs.
    fn pre_filter(&mut self, _cluster: &Cluster, _pod: &SizedPod, _nodes: &mut Feasible) -> Result<(), Reason> {
        Ok(())
    }

    /// Removes the nodes on which the pod must not run.
    fn filter(&mut self, _cluster: &Cluster, _pod: &SizedPod, _nodes: &mut Feasible) {}

    /// Gives each of `nodes` from 0 to 100 points. What other nodes are given is ignored.
    fn score(&mut self, _cluster: &Cluster, _pod: &SizedPod, _nodes: &NodeSet, _scores: &mut Scores) {}

    /// At [`Point::PostFilter`]: which pods may be deleted for a pod that fits nowhere.
    fn victim_rule(&self, _cluster: &Cluster, _preemptor: &SizedPod) -> Option<Box<dyn VictimRule>> {
        None
    }

    /// Which of the pods that this plugin turned away deserve another attempt. Too many is slow; too few is a bug.
    fn wakes(&self, change: Change<'_>) -> Wake {
        match change {
            Change::PodPlaced(_) => Wake::Nobody,
            _ => Wake::Everyone,
        }
    }

    /// Whether this plugin's filter would refuse the node whatever ran on it. Such a node wakes nobody when it changes.
    fn rules_out(&self, _pod: &Pod, _node: &Node) -> bool {
        false
    }

    /// Whether the filter's answer depends on which nodes the others leave, so that it must run after them.
    fn filters_last(&self) -> bool {
        false
    }

    /// The source whose reports the driver has to pass on for this plugin.
    fn load_source(&self) -> Option<&LoadSource> {
        None
    }
}

dyn_clone::clone_trait_object!(Plugin);

/// kube-scheduler's extension points.
///
/// Plugins are called at `PreFilter`, `Filter`, `PostFilter` and `Score`. Plimsoll's model does the work of the other
/// points; they exist so that a configuration is checked as kube-scheduler would check it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "these are kube-scheduler's own names")]
#[non_exhaustive]
pub enum Point {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

/// Something that may let a waiting pod fit.
///
/// A node that is added or changed is not among these: it wakes every pod for which no plugin rules it out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Change<'a> {
    /// A pod took a seat, or a seated pod got these labels.
    PodPlaced(&'a Pod),
    /// This pod gave up its seat, or no longer has this size or these labels, or began to terminate.
    PodLeft(&'a Pod),
    /// A node was added or removed, or its labels or taints changed, so topology domains may differ.
    Topology,
    /// An object of another kind was added, changed or removed.
    Object(Kind),
    /// A load source has reported.
    Load,
}

/// Which waiting pods a [`Change`] may help.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Wake {
    /// None of them.
    Nobody,
    /// All of them.
    Everyone,
    /// Those for which this is true of the waiting pod and the pod that was placed or left.
    Those(fn(waiting: &Pod, changed: &Pod) -> bool),
}

impl Wake {
    /// Everyone or nobody.
    pub fn when(condition: bool) -> Self {
        if condition { Self::Everyone } else { Self::Nobody }
    }
}

/// Whom one preemptor may displace.
pub trait VictimRule {
    /// Whether this pod may be deleted. A node's pods are offered least important first, and each one that is allowed
    /// is off the cluster by the time the next is offered.
    fn allows(&self, cluster: &Cluster, victim: &SizedPod) -> bool;

    /// False if no pod anywhere would be allowed, which spares the search.
    fn allows_any(&self, _cluster: &Cluster) -> bool {
        true
    }

    /// A wider rule, for when this one finds no victims.
    fn last_resort(&self) -> Option<Box<dyn VictimRule>> {
        None
    }

    /// For a rule whose pods are waited for and not deleted: how long that takes. The node with the least is chosen.
    fn time_to_end(&self, _cluster: &Cluster, _pods: &[Arc<SizedPod>]) -> Option<SignedDuration> {
        None
    }

    /// Whether the profile's later rules are skipped even if this one finds no victims.
    fn is_final(&self) -> bool {
        false
    }

    /// How many workable nodes to compare, out of this many on which deletions might help.
    fn candidates(&self, nodes: usize) -> usize {
        nodes
    }
}
