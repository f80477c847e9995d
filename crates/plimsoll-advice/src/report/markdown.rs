//! The report for a pull request.

use itertools::Itertools;

use super::text::printable;
use super::{Report, saving};

/// GitHub takes 65,536 characters in a description.
const SHOWN: usize = 40;

impl Report {
    /// The bill and the best of the advice, or `all` of it, with its evidence.
    pub fn to_markdown(&self, all: bool) -> String {
        let most = if all { usize::MAX / 2 } else { SHOWN };
        let mut parts = vec![format!("## {}", escape(&self.verdict())), escape(&self.subject())];
        parts.extend((self.nodes > 0).then(|| table(&self.bill_rows(most), |column| column > 0)));

        let shown = self.highlights(most);
        if !shown.is_empty() {
            let header = ["#", "Saving a month", "Risk", "Subject", "Change", "Patch"].map(str::to_owned).to_vec();
            let rows = shown.iter().map(|(rank, it)| {
                let patches = it.patches.iter().map(|patch| patch.path()).join(", ");
                let (risk, saving) = (it.risk.to_string(), saving(it.monthly_saving));
                vec![rank.to_string(), saving, risk, it.subject.clone(), it.summary.clone(), patches]
            });
            parts.push("### Changes".to_owned());
            parts.push(table(&[header].into_iter().chain(rows).collect_vec(), |column| column < 2));
            parts.extend(self.remainder(&shown).map(|rest| escape(&rest)));
            let evidence =
                shown.iter().map(|(_, it)| format!("- **{}** {}", escape(&it.subject), escape(&it.evidence.join(" "))));
            parts.push(format!("<details><summary>Evidence</summary>\n\n{}\n\n</details>", evidence.format("\n")));
        }
        if let Some(replay) = &self.replay {
            parts.extend([
                "### Further steps".to_owned(),
                table(&replay.rows(), |column| column > 0),
                escape(&replay.note()),
            ]);
        }
        if !self.caveats.is_empty() {
            parts.push("### Caveats".to_owned());
            parts.push(self.caveats.iter().map(|caveat| format!("- {}", escape(caveat))).join("\n"));
        }
        parts.join("\n\n") + "\n"
    }
}

fn table(rows: &[Vec<String>], is_figure: fn(usize) -> bool) -> String {
    let line = |cells: &Vec<String>| format!("| {} |", cells.iter().map(|cell| escape(cell)).join(" | "));
    let rule = (0..rows[0].len()).map(|column| if is_figure(column) { "--:" } else { "---" }).join("|");
    [line(&rows[0]), format!("|{rule}|")].into_iter().chain(rows[1..].iter().map(line)).join("\n")
}

/// Keeps text from being read as markup, a link, a mention or a formula.
fn escape(text: &str) -> String {
    let one = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '@' => "@&#8203;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text).chars().map(one).collect::<String>().replace("://", "\\://")
}
