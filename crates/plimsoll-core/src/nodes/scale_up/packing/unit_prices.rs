//! What each resource is worth, given the types of bin and the demand.

use super::problem::BinType;

const EPSILON: f64 = 1e-9;
/// Rounding could make the search cycle. Any basis on the way gives usable prices.
const MOST_PIVOTS: usize = 1000;

/// The price of one unit of each resource: the highest valuation of `demand` at which no bin is worth more than it
/// costs. This is the dual of buying fractions of nodes, so a resource that would be left over anyway is free, and
/// prices that are linear in cores and GiB come out as they went in.
pub(in crate::nodes::scale_up) fn unit_prices(bins: &[BinType], demand: &[f64]) -> Vec<f64> {
    // The simplex method with Bland's rule, on the condensed tableau: a row for each bin, a column for each resource and
    // one for the price. Amounts are measured against the roomiest bin, to keep them near 1.
    let resources = demand.len();
    let scale = |resource: usize| bins.iter().map(|bin| bin.room[resource]).max().unwrap_or(0).max(0) as f64;
    let scales: Vec<f64> = (0..resources).map(scale).collect();
    let scaled = |amount: f64, resource: usize| if scales[resource] > 0.0 { amount / scales[resource] } else { 0.0 };
    let row = |bin: &BinType| {
        (0..resources).map(|resource| scaled(bin.room[resource].max(0) as f64, resource)).chain([bin.price]).collect()
    };
    let mut rows: Vec<Vec<f64>> = bins.iter().map(row).collect();
    let mut gains: Vec<f64> = (0..resources).map(|resource| scaled(demand[resource], resource)).chain([0.0]).collect();
    // The variable of each column and of each row: first the unit prices, then each bin's slack.
    let mut free: Vec<usize> = (0..resources).collect();
    let mut basis: Vec<usize> = (resources..resources + bins.len()).collect();

    for _ in 0..MOST_PIVOTS {
        let gainful = (0..resources).filter(|&column| gains[column] > EPSILON);
        let Some(entering) = gainful.min_by_key(|&column| free[column]) else { break };
        let ratio = |row: usize| rows[row][resources] / rows[row][entering];
        let binding = (0..rows.len()).filter(|&row| rows[row][entering] > EPSILON);
        let Some(leaving) = binding.min_by(|&a, &b| ratio(a).total_cmp(&ratio(b)).then(basis[a].cmp(&basis[b]))) else {
            break;
        };
        let divisor = std::mem::replace(&mut rows[leaving][entering], 1.0);
        let pivot: Vec<f64> = rows[leaving].iter().map(|cell| cell / divisor).collect();
        for row in rows.iter_mut().chain([&mut gains]) {
            let factor = std::mem::take(&mut row[entering]);
            row.iter_mut().zip(&pivot).for_each(|(cell, pivot)| *cell -= factor * pivot);
        }
        rows[leaving] = pivot;
        std::mem::swap(&mut basis[leaving], &mut free[entering]);
    }
    let price = |resource| basis.iter().position(|&it| it == resource).map_or(0.0, |row| rows[row][resources]);
    (0..resources).map(|resource| scaled(price(resource).max(0.0), resource)).collect()
}
