//! The manual's offline commands work as typed, and its links lead somewhere.

use regex_lite::Regex;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::stdout;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain([Path::new(ROOT).join("README.md")]).filter(|path| path.extension() == Some("md".as_ref()));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// A `console` block holds commands that need no cluster, each with what it prints. A line of `...` stands for any lines.
#[test]
fn each_console_block_prints_what_it_shows() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(format!("{ROOT}/examples"), folder.path().join("examples")).unwrap();
    let path = format!("{}:/usr/bin:/bin", Path::new(env!("CARGO_BIN_EXE_plimsoll")).parent().unwrap().display());
    let mut commands = 0;
    for (page, text) in pages() {
        let blocks = text.split("```console").skip(1).map(|rest| rest.split_once("\n```").unwrap().0);
        for session in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
            let (typed, shown) = session.split_once('\n').unwrap_or((session, ""));
            let mut shell = Command::new("sh");
            shell.args(["-c", typed]).current_dir(&folder).env_clear().env("PATH", &path).env("HOME", folder.path());
            let printed = stdout(shell.output().unwrap());
            for part in shown.split("...\n").map(|part| part.trim_end_matches("\n...")) {
                assert!(printed.contains(part), "{}: `{typed}` printed\n{printed}", page.display());
            }
            commands += 1;
        }
    }
    assert!(commands >= 4, "{commands}");
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^:)#]*)(?:#([^)]+))?\)").unwrap();
    let anchor = |heading: &str| -> String {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |wanted: &str| {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !target.exists() || found.get(2).is_some_and(|wanted| !has_heading(wanted.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
