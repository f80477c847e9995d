//! DynamicResources: a node must reach the devices that the pod's claims have, and have some for those that have none.

use itertools::Itertools;
use jiff::SignedDuration;
use std::cell::Cell;
use std::sync::Arc;

use crate::cluster::{Cluster, Devices, Memo, NodeId, NodeSet, SizedPod, Wanted, order_for};
use crate::devices::{MOST_STEPS, Order, Refusal, Usage, allocate};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Scores, VictimRule, Wake};
use crate::object::ClaimSpec;

const UNMET: &str = "cannot allocate all claims";
/// Enough for a search that seldom has to go back.
const FEWEST_STEPS: u32 = 100;

/// Allocates devices to ResourceClaims, and prefers the nodes that can meet their earlier alternatives.
#[derive(Clone, Debug)]
pub struct DynamicResources {
    /// How long a placed pod waits for its claims to be written and its devices prepared.
    pub(crate) binding_timeout: SignedDuration,
    /// By what is asked for. A node's verdict is worked out only once the other filters have let it through.
    rows: Memo<Vec<Arc<ClaimSpec>>, Vec<Cell<Option<Verdict>>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    /// After passing over this many alternatives.
    Met(u8),
    /// With whether it would be met if nothing were allocated, once that has been asked.
    Unmet(Option<bool>),
    TooHard,
}

impl DynamicResources {
    pub(crate) const NAME: &str = "DynamicResources";

    /// With this `bindingTimeout`.
    pub fn new(binding_timeout: SignedDuration) -> Self {
        Self { binding_timeout, rows: Memo::default() }
    }

    fn judge<'a>(&'a mut self, cluster: &'a Cluster, claims: &'a [Wanted]) -> Result<Judge<'a>, String> {
        let specs = claims.iter().filter(|it| it.allocation.is_none()).map(|it| it.spec.clone()).collect_vec();
        let row = self.rows.get(&specs, cluster.all_changes(), |row, changed| {
            row.resize(cluster.width(), Cell::new(None));
            changed.ids(cluster.width()).for_each(|node| row[node.index()].set(None));
        });
        Ok(Judge { cluster, order: order_for(cluster, claims)?, row, steps: MOST_STEPS })
    }

    fn filter_by(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) -> Result<(), Reason> {
        // A pod that runs has its devices, whatever has become of their slices.
        let home: NodeSet = pod.node.as_ref().and_then(|node| cluster.node_id(node)).into_iter().collect();
        for (part, claims) in cluster.claims_among(pod, &nodes.nodes().without(&home)).map_err(Reason::incurable)? {
            if claims.iter().any(|claim| claim.allocation.is_some()) {
                let is_out_of_reach = |id: &NodeId| {
                    cluster.node(*id).is_some_and(|node| !claims.iter().all(|it| it.is_available_on(node)))
                };
                let reason = Reason::incurable("resourceclaim not available on the node");
                nodes.exclude(&part.iter().filter(is_out_of_reach).collect(), reason);
            }
            if claims.iter().all(|claim| claim.allocation.is_some()) {
                continue;
            }
            let (mut judge, mut failure) = (self.judge(cluster, &claims).map_err(Reason::incurable)?, None);
            let wants_reasons = nodes.wants_reasons();
            nodes.retain(|node| match (part.contains(node) && failure.is_none()).then(|| judge.verdict(node)) {
                None | Some(Ok(Verdict::Met(_))) => Ok(()),
                Some(Ok(Verdict::Unmet(_))) if wants_reasons && judge.is_curable(node) => Err(Reason::curable(UNMET)),
                Some(Ok(Verdict::TooHard)) => Err(Reason::incurable("timed out trying to allocate devices")),
                Some(Err(Refusal::BadSelector(problem))) => {
                    failure = Some(Reason::error(format!("running {:?} filter plugin: {problem}", Self::NAME)));
                    Ok(())
                }
                Some(Err(Refusal::BadPool(problem))) => Err(Reason::incurable(problem)),
                Some(_) => Err(Reason::incurable(UNMET)),
            });
            failure.map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

impl Default for DynamicResources {
    fn default() -> Self {
        Self::new(SignedDuration::from_mins(10))
    }
}

/// Answers for one order.
struct Judge<'a> {
    cluster: &'a Cluster,
    order: Order<'a>,
    row: &'a [Cell<Option<Verdict>>],
    /// Halves with each node on which the search runs out, so that a hard claim does not hold up the pods behind it.
    steps: u32,
}

impl Judge<'_> {
    /// A refusal that has a text of its own is not kept.
    fn verdict(&mut self, node: NodeId) -> Result<Verdict, Refusal> {
        let verdict = self.row[node.index()].get().map_or_else(|| self.search(node, Usage::Counted), Ok)?;
        self.row[node.index()].set(Some(verdict));
        Ok(verdict)
    }

    fn is_curable(&mut self, node: NodeId) -> bool {
        let is_curable = match self.row[node.index()].get() {
            Some(Verdict::Unmet(Some(known))) => known,
            _ => matches!(self.search(node, Usage::Ignored), Ok(Verdict::Met(_))),
        };
        self.row[node.index()].set(Some(Verdict::Unmet(Some(is_curable))));
        is_curable
    }

    fn search(&mut self, node: NodeId, usage: Usage) -> Result<Verdict, Refusal> {
        match allocate(&self.order, self.cluster.node(node).ok_or(Refusal::NoSolution)?, usage, self.steps) {
            Ok(solution) => Ok(Verdict::Met(solution.compromises.try_into().unwrap_or(u8::MAX))),
            Err(Refusal::NoSolution) => Ok(Verdict::Unmet(None)),
            Err(Refusal::TooHard) => {
                self.steps = FEWEST_STEPS.max(self.steps / 2);
                Ok(Verdict::TooHard)
            }
            Err(other) => Err(other),
        }
    }
}

impl Plugin for DynamicResources {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn points(&self) -> &'static [Point] {
        use Point::*;
        &[PreEnqueue, PreFilter, Filter, PostFilter, Score, Reserve, PreBind]
    }

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, _: &mut Feasible) -> Result<(), Reason> {
        if pod.spec.resource_claims.is_empty() || pod.node.is_some() {
            return Ok(());
        }
        cluster.claims_of(pod).and_then(|claims| order_for(cluster, &claims).map(drop)).map_err(Reason::incurable)
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        match cluster.wants_devices(pod).then(|| self.filter_by(cluster, pod, nodes)) {
            Some(Err(reason)) if reason.is_error => nodes.abort(reason),
            Some(Err(reason)) => nodes.retain(|node| match &pod.node {
                Some(home) if home == cluster.node_name(node) => Ok(()),
                _ => Err(reason.clone()),
            }),
            _ => {}
        }
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        if pod.spec.resource_claims.is_empty() {
            return;
        }
        let mut compromises = Vec::new();
        for (part, claims) in cluster.claims_among(pod, nodes).unwrap_or_default() {
            if let Some(mut judge) = self.judge(cluster, &claims).ok().filter(|it| it.order.has_preferences()) {
                compromises.extend(part.iter().filter_map(|node| match judge.verdict(node) {
                    Ok(Verdict::Met(count)) => Some((node, count)),
                    _ => None,
                }));
            }
        }
        let fewest = compromises.iter().map(|(_, count)| *count).min().unwrap_or(0);
        for (node, count) in compromises {
            scores.add(node, 100 >> (2 * (count - fewest).min(4)));
        }
    }

    /// A pod that an earlier attempt has tied to some devices gives those up before it displaces anyone.
    fn victim_rule(&self, cluster: &Cluster, preemptor: &SizedPod) -> Option<Box<dyn VictimRule>> {
        let mut claims = preemptor.resource_claims().filter_map(|key| cluster.devices().claims.get(&key));
        let is_tied = claims.any(|claim| matches!(&claim.reserved_for[..], [only] if only.is(preemptor)));
        (is_tied && preemptor.node.is_none()).then(|| Box::new(Nobody) as _)
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(match change {
            Change::PodLeft(left) => {
                let mut requested = left.spec.containers.iter().flat_map(|it| it.resources.requests.iter());
                !left.spec.resource_claims.is_empty() || requested.any(|(resource, _)| resource.contains('/'))
            }
            other => matches!(other, Change::Object(kind) if Devices::holds(kind)),
        })
    }
}

struct Nobody;

impl VictimRule for Nobody {
    fn allows(&self, _: &Cluster, _: &SizedPod) -> bool {
        false
    }

    fn allows_any(&self, _: &Cluster) -> bool {
        false
    }

    fn is_final(&self) -> bool {
        true
    }
}
