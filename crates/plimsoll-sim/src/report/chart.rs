//! Charts as inline SVG. Colours come from the page's style sheet, by class.

use itertools::Itertools;
use maud::{Markup, html};

use super::figures::{amount, money, round_step};
use crate::outcome::Interval;
use crate::trace::Usage;

const WIDTH: f64 = 480.0;

/// A horizontal bar from one sum of money to another.
pub(super) struct Bar {
    pub(super) label: &'static str,
    pub(super) class: &'static str,
    pub(super) from: f64,
    pub(super) to: f64,
    pub(super) text: String,
}

impl Bar {
    /// A bar that starts at nothing.
    pub(super) fn total(label: &'static str, class: &'static str, cost: f64) -> Self {
        Self { label, class, from: 0.0, to: cost, text: money(cost) }
    }
}

pub(super) fn bars(title: &str, bars: &[Bar]) -> Markup {
    const ROW: usize = 32;
    const LEFT: f64 = 92.0;
    let most = bars.iter().map(|bar| bar.from.max(bar.to)).fold(f64::MIN_POSITIVE, f64::max);
    let x = |value: f64| tenth(LEFT + value.max(0.0) / most * (WIDTH - LEFT - 84.0));
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (ROW * bars.len()) } role="img" aria-label=(title) {
            @for (row, bar) in bars.iter().enumerate() {
                @let (left, right) = (x(bar.from.min(bar.to)), x(bar.from.max(bar.to)));
                text x=(LEFT - 10.0) y=(ROW * row + 20) text-anchor="end" { (bar.label) }
                rect class=(bar.class) x=(left) y=(ROW * row + 5) width=(tenth(right - left).max(1.0)) height="21" rx="2" {}
                text .value x=(right + 7.0) y=(ROW * row + 20) { (bar.text) }
            }
        }
    }
}

/// One resource over time: what was used and borrowed as areas, what was requested and bought as lines.
pub(super) fn history(title: &str, history: &[Interval], resource: fn(Usage) -> f64, most: f64) -> Markup {
    const LEFT: f64 = 44.0;
    const TOP: f64 = 8.0;
    const BOTTOM: f64 = 150.0;
    let grid = round_step(most / 4.0);
    let x = |index: usize| tenth(LEFT + index as f64 / (history.len().max(2) - 1) as f64 * (WIDTH - LEFT - 4.0));
    let y = |value: f64| tenth(BOTTOM - value / most.max(grid) * (BOTTOM - TOP));
    let line = |value: &dyn Fn(&Interval) -> f64| {
        history.iter().enumerate().map(|(index, interval)| format!("{},{}", x(index), y(value(interval)))).join(" ")
    };
    let area = |value: &dyn Fn(&Interval) -> f64| {
        format!("{LEFT},{BOTTOM} {} {},{BOTTOM}", line(value), x(history.len().saturating_sub(1)))
    };
    let ticks = history.iter().enumerate().step_by(history.len().div_ceil(4).max(1));
    html! {
        svg viewBox={ "0 0 " (WIDTH) " 172" } role="img" aria-label=(title) {
            @for level in (0..).map(|n| f64::from(n) * grid).take_while(|level| *level <= most) {
                line .grid x1=(LEFT) x2=(WIDTH - 4.0) y1=(y(level)) y2=(y(level)) {}
                text .axis x=(LEFT - 6.0) y=(y(level) + 4.0) text-anchor="end" { (amount(level).trim_end_matches(".0")) }
            }
            polygon .borrowed points=(area(&|at| resource(at.used) + resource(at.borrowed))) {}
            polygon .used points=(area(&|at| resource(at.used))) {}
            polyline .requested points=(line(&|at| resource(at.requested))) {}
            polyline .bought points=(line(&|at| resource(at.bought))) {}
            @for (index, interval) in ticks {
                line .grid x1=(x(index)) x2=(x(index)) y1=(BOTTOM) y2=(BOTTOM + 5.0) {}
                text .axis x=(x(index)) y=(BOTTOM + 17.0) { (interval.start.strftime("%-d %b %H:%M")) }
            }
        }
    }
}

/// One run, in a chart of cost against harm. Runs of the class `tried` are named only under the pointer.
pub(super) struct Point<'a> {
    pub(super) name: &'a str,
    pub(super) class: &'static str,
    pub(super) cost: f64,
    pub(super) harm: f64,
}

/// Harm spans orders of magnitude and is often zero, so it is drawn by its square root.
pub(super) fn scatter(title: &str, points: &[Point], show: fn(f64) -> String) -> Markup {
    const LEFT: f64 = 60.0;
    const RIGHT: f64 = WIDTH - 64.0;
    const TOP: f64 = 12.0;
    const BOTTOM: f64 = 170.0;
    let most = |of: fn(&Point) -> f64| points.iter().map(of).fold(f64::MIN_POSITIVE, f64::max);
    let (dearest, worst) = (most(|point| point.cost), most(|point| point.harm));
    let grid = round_step(dearest / 4.0);
    let x = |harm: f64| tenth(LEFT + (harm.max(0.0) / worst).sqrt() * (RIGHT - LEFT));
    let y = |cost: f64| tenth(BOTTOM - cost / dearest * (BOTTOM - TOP));
    html! {
        svg viewBox={ "0 0 " (WIDTH) " 192" } role="img" aria-label={ "Cost against: " (title) } {
            @for cost in (0..).map(|n| f64::from(n) * grid).take_while(|cost| *cost <= dearest) {
                line .grid x1=(LEFT) x2=(RIGHT) y1=(y(cost)) y2=(y(cost)) {}
                text .axis x=(LEFT - 8.0) y=(y(cost) + 4.0) text-anchor="end" { (money(cost)) }
            }
            @for harm in [0.0, worst / 4.0, worst].into_iter().unique_by(|harm| show(*harm)) {
                text .axis x=(x(harm)) y=(BOTTOM + 17.0) text-anchor="middle" { (show(harm)) }
            }
            @for Point { name, class, cost, harm } in points {
                circle class=(class) cx=(x(*harm)) cy=(y(*cost)) r="4" {
                    title { (name) ": " (money(*cost)) ", " (show(*harm)) }
                }
                @if *class != "tried" { text x=(x(*harm) + 7.0) y=(y(*cost) + 4.0) { (name) } }
            }
        }
    }
}

fn tenth(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}
