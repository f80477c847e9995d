//! The report for a terminal of 100 columns.

use std::fmt::Write as _;

use itertools::Itertools;

use super::{Report, saving};

const WIDTH: usize = 100;
const LONGEST_GROUP: usize = 30;
const SHOWN: usize = 10;

impl Report {
    /// The bill and the best of the advice, or `all` of it with its evidence.
    pub fn to_text(&self, all: bool) -> String {
        let most = if all { usize::MAX / 2 } else { SHOWN };
        let mut out = wrap("", &self.subject()) + &wrap("", &self.verdict());
        if self.nodes > 0 {
            out += &format!("\n{}", columns(self.bill_rows(most)));
        }
        let shown = self.highlights(most);
        if !shown.is_empty() {
            let _ = writeln!(out, "\n{:>4}  {:>8}  {:6}  CHANGE", "#", "SAVING", "RISK");
        }
        for (rank, advice) in &shown {
            let lead = format!("{rank:>4}  {:>8}  {:6}  ", saving(advice.monthly_saving), advice.risk.to_string());
            let indent = " ".repeat(lead.len());
            // A name is no use in two pieces, so a long one starts further left.
            out += &match advice.subject.chars().count() + lead.len() {
                ..=WIDTH => wrap(&lead, &advice.subject),
                _ => format!("{}\n{}", lead.trim_end(), wrap("      ", &advice.subject)),
            };
            out += &wrap(&indent, &advice.summary);
            out.extend(advice.evidence.iter().filter(|_| all).map(|line| wrap(&format!("{indent}- "), line)));
        }
        out.extend(self.remainder(&shown).map(|rest| format!("\n{}", wrap("", &(rest + " --all lists them.")))));
        if let Some(replay) = &self.replay {
            out += &format!("\n{}{}", columns(replay.rows()), wrap("", &replay.note()));
        }
        if !self.caveats.is_empty() {
            out += "\nCaveats\n";
            out.extend(self.caveats.iter().map(|caveat| wrap("- ", caveat)));
        }
        out
    }
}

/// Escapes control characters, since names come from files and clusters.
pub(super) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

/// Lines that start with `lead`, and then with as many spaces.
fn wrap(lead: &str, text: &str) -> String {
    let (room, mut lines) = (WIDTH - lead.len(), Vec::<Vec<char>>::new());
    for word in printable(text).split(' ').map(|word| word.chars().collect_vec()) {
        for piece in word.chunks(room) {
            match lines.last_mut().filter(|line| line.len() + piece.len() < room) {
                Some(line) => line.extend([' '].iter().chain(piece)),
                None => lines.push(piece.to_vec()),
            }
        }
    }
    let leads = [lead.to_owned()].into_iter().chain(std::iter::repeat(" ".repeat(lead.len())));
    leads.zip(lines).map(|(lead, line)| format!("{lead}{}\n", String::from_iter(line))).collect()
}

/// A table whose first column is names, and whose others are figures.
fn columns(mut rows: Vec<Vec<String>>) -> String {
    rows[0].iter_mut().for_each(|title| *title = title.to_uppercase());
    for name in rows.iter_mut().map(|row| &mut row[0]) {
        *name = printable(name);
        if name.chars().count() > LONGEST_GROUP {
            *name = name.chars().take(LONGEST_GROUP - 1).chain(['…']).collect();
        }
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match (column, width(column)) {
        (0, width) => format!("{text:width$}"),
        (_, width) => format!("{text:>width$}"),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).join("   ") + "\n").collect()
}
