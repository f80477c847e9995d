//! What each resource is worth, given the shapes on offer and the demand.

use super::Shape;

const EPSILON: f64 = 1e-9;

/// The price of one unit of each resource: the highest valuation of `demand` at which no shape is worth more than it
/// costs. This is the dual of buying fractions of nodes, so a resource that would be left over anyway is free, and
/// prices that are linear in cores and GiB come out as they went in.
pub(super) fn unit_prices(shapes: &[Shape], demand: &[f64]) -> Vec<f64> {
    // The simplex method, with Bland's rule. Amounts are measured against the roomiest shape, to keep them near 1.
    let (resources, columns) = (demand.len(), demand.len() + shapes.len());
    let scale = |resource: usize| shapes.iter().map(|shape| shape.room[resource]).max().unwrap_or(0).max(0) as f64;
    let scales: Vec<f64> = (0..resources).map(scale).collect();
    let scaled = |amount: f64, resource: usize| if scales[resource] > 0.0 { amount / scales[resource] } else { 0.0 };
    let row = |(index, shape): (usize, &Shape)| {
        let room = (0..resources).map(|resource| scaled(shape.room[resource].max(0) as f64, resource));
        room.chain((0..shapes.len()).map(|slack| f64::from(slack == index))).chain([shape.price]).collect()
    };
    let mut rows: Vec<Vec<f64>> = shapes.iter().enumerate().map(row).collect();
    let mut gains: Vec<f64> = (0..resources).map(|resource| scaled(demand[resource], resource)).collect();
    gains.resize(columns + 1, 0.0);
    let mut basis: Vec<usize> = (resources..columns).collect();

    // Rounding could make it cycle. Any basis on the way gives usable prices.
    for _ in 0..10 * columns {
        let Some(entering) = gains[..columns].iter().position(|gain| *gain > EPSILON) else { break };
        let ratio = |row: usize| rows[row][columns] / rows[row][entering];
        let binding = (0..rows.len()).filter(|&row| rows[row][entering] > EPSILON);
        let Some(leaving) = binding.min_by(|&a, &b| ratio(a).total_cmp(&ratio(b)).then(basis[a].cmp(&basis[b]))) else {
            break;
        };
        let pivot: Vec<f64> = rows[leaving].iter().map(|cell| cell / rows[leaving][entering]).collect();
        for row in rows.iter_mut().chain([&mut gains]) {
            let factor = row[entering];
            row.iter_mut().zip(&pivot).for_each(|(cell, pivot)| *cell -= factor * pivot);
        }
        (rows[leaving], basis[leaving]) = (pivot, entering);
    }
    let price = |resource| basis.iter().position(|&column| column == resource).map_or(0.0, |row| rows[row][columns]);
    (0..resources).map(|resource| scaled(price(resource).max(0.0), resource)).collect()
}
