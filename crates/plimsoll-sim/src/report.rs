//! The comparison for people: as rows of text for a terminal, and as one HTML page that needs no other file.

mod chart;
pub mod figures;
mod page;

use self::figures::{count, hours, money, percent, signed};
use crate::outcome::{Baseline, Comparison, Lending, Outcome, Stack};

/// The style sheet of every page.
pub const STYLE: &str = include_str!("report/style.css");

impl Comparison {
    /// What was replayed, in one sentence.
    pub fn subject(&self) -> String {
        let load = if self.synthetic { "Synthetic load" } else { "Recorded load" };
        let services = figures::counted(self.of(Stack::Plimsoll).workloads.len() as u64, "service");
        let jobs = if self.jobs > 0 { format!(" and {}", figures::counted(self.jobs, "job")) } else { String::new() };
        format!("{load}: {services}{jobs} over {}, seed {}.", hours(self.hours), self.seed)
    }

    /// Eight of the columns of [`Self::rows`].
    #[deprecated(note = "use `rows`, which also has resizes")]
    pub fn table(&self) -> Vec<[String; 8]> {
        self.rows().iter().map(|row| [0, 1, 2, 3, 4, 5, 6, row.len() - 1].map(|column| row[column].clone())).collect()
    }

    /// A header, then a row for each stack in which cost stands beside harm.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let header = [
            "Stack",
            "Cost",
            "vs stock",
            "Requested",
            "Unserved CPU",
            "OOM kills",
            "Evictions",
            "Resizes",
            "Pods waited",
            "Outage",
        ];
        let stock = self.of(Stack::Stock).cost;
        let row = |outcome: &Outcome| {
            let compared = outcome.title != Stack::Stock.name() && stock > 0.0;
            vec![
                outcome.title.to_owned(),
                money(outcome.cost),
                if compared { format!("{:+.0}%", 100.0 * (outcome.cost / stock - 1.0)) } else { String::new() },
                format!("{} cores", figures::amount(outcome.requested_core_hours / self.hours)),
                percent(outcome.unserved_cpu_share),
                count(outcome.oom_kills),
                count(outcome.evictions),
                count(outcome.resizes),
                hours(outcome.pending_pod_seconds / 3600.0),
                hours(outcome.outage_seconds / 3600.0),
            ]
        };
        [header.map(str::to_owned).to_vec()].into_iter().chain(self.outcomes().map(row)).collect()
    }

    /// The conclusions, a sentence each. Harm that Plimsoll adds is never left out.
    pub fn findings(&self) -> Vec<String> {
        let mut findings = vec![self.verdict()];
        findings.extend(self.rivals().into_iter().filter_map(|stack| self.harm_beyond(stack)));
        findings.extend(self.today.iter().flat_map(|today| self.against_today(today)));
        findings.push(self.against_the_harmless());
        findings.push(format!("Usage alone, on perfectly packed nodes, would cost {}.", money(self.lower_bound_cost)));
        findings.extend(self.sweep.iter().find(|attempt| attempt.chosen).map(|attempt| {
            let why =
                if attempt.safe { "the cheapest safe one" } else { "the least harmful; none was as safe as stock" };
            format!("Tuned is {} (of {} settings, {why}).", attempt.thresholds, self.sweep.len())
        }));
        findings.extend(self.lending.iter().flat_map(|lending| [self.batch_work(lending), price_of_lending(lending)]));
        findings
    }

    fn verdict(&self) -> String {
        let against = |stack: &Outcome| {
            let saved = self.saved_against(stack);
            match (100.0 * saved).round() {
                0.0 => format!("the same as {}", stack.title),
                percent => {
                    format!("{}% {} than {}", percent.abs(), if saved < 0.0 { "more" } else { "less" }, stack.title)
                }
            }
        };
        let [stock, tuned, karpenter] = self.rivals().map(against);
        format!("Plimsoll costs {stock}, {tuned} and {karpenter}.")
    }

    fn against_today(&self, today: &Outcome) -> impl Iterator<Item = String> {
        let [ours, theirs] = [self.of(Stack::Plimsoll), today].map(|outcome| money(outcome.cost));
        let error_bar = self.recorded_mean_nodes.filter(|real| *real > 0.0).map(|real| {
            let replayed = today.node_hours / self.hours;
            let error = 100.0 * (replayed / real - 1.0);
            format!("Today is replayed on {replayed:.1} nodes, and really had {real:.1}: an error of {error:+.0}%.")
        });
        let cost = format!("What the manifests run today costs {theirs}, against Plimsoll's {ours}.");
        [cost].into_iter().chain(self.harm_beyond(today)).chain(error_bar)
    }

    fn rivals(&self) -> [&Outcome; 3] {
        [self.of(Stack::Stock), self.of(Stack::Tuned), &self.karpenter]
    }

    fn against_the_harmless(&self) -> String {
        let Some(Baseline { name, cost }) = &self.cheapest_as_harmless else {
            return "Every other stack and setting does more harm than Plimsoll, of one kind or another.".to_owned();
        };
        let ours = money(self.of(Stack::Plimsoll).cost);
        format!("The cheapest that does no more harm than Plimsoll ({ours}) is {name} ({}).", money(*cost))
    }

    fn harm_beyond(&self, theirs: &Outcome) -> Option<String> {
        let ours = self.of(Stack::Plimsoll);
        let harms = [
            (ours.unserved_cpu_share > theirs.unserved_cpu_share + 1e-9, "unserved CPU"),
            (ours.oom_kills > theirs.oom_kills, "OOM kills"),
            (ours.evictions > theirs.evictions, "evictions"),
            (ours.pending_pod_seconds > theirs.pending_pod_seconds + 1.0, "waiting"),
        ];
        let worse: Vec<_> = harms.into_iter().filter_map(|(worse, harm)| worse.then_some(harm)).collect();
        (!worse.is_empty()).then(|| format!("It does worse than {} on: {}.", theirs.title, worse.join(", ")))
    }

    fn batch_work(&self, Lending { borrowed, .. }: &Lending) -> String {
        format!(
            "Borrowers got {} core-hours of lent capacity, worth {}, and finished {} of {}, with {}.",
            figures::amount(borrowed.core_hours),
            money(self.saving.lending),
            count(borrowed.jobs_finished),
            figures::counted(self.jobs, "job"),
            figures::counted(borrowed.evictions, "eviction"),
        )
    }
}

fn price_of_lending(lending: &Lending) -> String {
    format!(
        "For the services, lending meant {} in cost, {} unserved CPU, {:+} OOM kills, {:+} evictions and {} of waiting.",
        signed(lending.extra_cost, money),
        signed(lending.extra_unserved_cpu_share, percent),
        lending.extra_oom_kills,
        lending.extra_evictions,
        signed(lending.extra_pending_pod_seconds / 3600.0, hours),
    )
}
