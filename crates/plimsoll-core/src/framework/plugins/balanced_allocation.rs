//! NodeResourcesBalancedAllocation: prefers nodes whose resources would be equally full.

use smallvec::SmallVec;

use super::formula::{self, Formula};
use super::precision::{Precision, or};
use super::utilisation::{Utilisation, Wants};
use crate::cluster::{Cluster, Memo, NodeSet, SizedPod};
use crate::framework::{Plugin, Point, Scores};
use crate::object::{CPU, MEMORY, Name};

/// Scores a node by how little the shares in use of its resources would differ.
#[derive(Clone, Debug)]
pub struct NodeResourcesBalancedAllocation {
    resources: Vec<Name>,
    rows: Memo<Wants, Vec<u8>>,
}

impl NodeResourcesBalancedAllocation {
    /// Balances these resources.
    pub fn new(resources: Vec<Name>) -> Self {
        Self { resources, rows: Memo::default() }
    }
}

impl Default for NodeResourcesBalancedAllocation {
    fn default() -> Self {
        Self::new(vec![CPU.into(), MEMORY.into()])
    }
}

impl Plugin for NodeResourcesBalancedAllocation {
    fn name(&self) -> &'static str {
        "NodeResourcesBalancedAllocation"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreScore, Point::Score]
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, _: &NodeSet, scores: &mut Scores) {
        let wants: Wants = self.resources.iter().map(|resource| pod.requests().get(resource)).collect();
        if wants.iter().all(|&wanted| wanted == 0) {
            return;
        }
        scores.add_row(self.rows.get(&wants, cluster.all_changes(), |row, changed| {
            let demands = self.resources.iter().zip(&wants);
            let demands = demands.filter_map(|(name, &wanted)| {
                Some(Utilisation::requested(Utilisation::column(cluster, name, wanted)?, wanted))
            });
            formula::repair(row, cluster.width(), changed, &Balance(demands.collect()));
        }));
    }
}

struct Balance<'a>(SmallVec<[Utilisation<'a>; 4]>);

impl Formula for Balance<'_> {
    #[inline(always)]
    fn block<P: Precision, const N: usize>(&self, start: usize) -> [P; N] {
        let mut points = [P::zero(); N];
        if let [first, second] = self.0.as_slice() {
            let amounts = first.amounts::<P, N>(start).zip(second.amounts::<P, N>(start));
            for (gap, ((used_a, of_a), (used_b, of_b))) in points.iter_mut().zip(amounts) {
                *gap = used_a / of_a - used_b / of_b;
            }
            for points in &mut points {
                // A node that lacks either resource has a gap of NaN, and is in balance.
                *points = or(((P::one() - (*points / P::of(2.0)).abs()) * P::of(100.0)).rounded_down(), P::of(100.0));
            }
        } else {
            for (node, points) in (start..).zip(&mut points) {
                let present =
                    self.0.iter().flat_map(|demand| demand.amounts::<f64, 1>(node)).filter(|&(_, of)| of > 0.0);
                let shares: SmallVec<[f64; 4]> = present.map(|(used, of)| used / of).collect();
                *points = P::of((1.0 - deviation(&shares)) * 100.0);
            }
        }
        points
    }

    fn can_be_estimated(&self) -> bool {
        self.0.len() == 2
    }
}

fn deviation(shares: &[f64]) -> f64 {
    match shares {
        [] | [_] => 0.0,
        [a, b] => ((a - b) / 2.0).abs(),
        _ => {
            let count = shares.len() as f64;
            let mean = shares.iter().sum::<f64>() / count;
            (shares.iter().map(|share| (share - mean) * (share - mean)).sum::<f64>() / count).sqrt()
        }
    }
}
