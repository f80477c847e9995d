//! Names stay text, and a table fits its terminal.

use plimsoll_advice::Settings;
use plimsoll_advice::demo::Company;

use crate::world::{Advised, World, container, deployment};

#[test]
fn a_hostile_name_is_text_everywhere_and_gets_no_file() {
    let names = ["../../etc/cron.d/x", "<script>alert(1)</script>", "a|b [x](http://y) @z\u{1b}[2J", "a;rm -rf ~"];
    let world = names.iter().fold(World::of(2), |world, name| {
        world.with([deployment(name, 1, &[container("app", "2", "4Gi")])]).steadily(name, 1, 100.0, 100.0)
    });
    let advised = world.advise();
    assert_eq!(
        advised.entries().filter(|advice| advice["kind"] == "resize" && advice["commands"].is_null()).count(),
        4
    );
    assert!(advised.report.files().all(|(path, _)| path == "kustomization.yaml"));
    advised.assert_caveat(&["no patch", "etc/cron.d"]);

    let (html, markdown, text) =
        (advised.report.to_html(), advised.report.to_markdown(true), advised.report.to_text(true));
    assert!(html.contains("&lt;script&gt;alert") && html.matches("<script>").count() == 1);
    assert!(
        markdown.contains(r"a\|b \[x\](http\://y)") && !markdown.contains("<script") && !markdown.contains("@z"),
        "{markdown}"
    );
    assert!(!text.contains('\u{1b}') && !markdown.contains('\u{1b}'));
}

#[test]
fn the_longest_name_has_a_file_and_fits_the_table() {
    let names = ["x", "y"].map(|last| format!("{}{last}", "long-name.".repeat(25)));
    let world = names.iter().fold(World::of(1), |world, name| {
        world.with([deployment(name, 1, &[container("on", "2", "4Gi")])]).using(name, "on", |_| Some((1, 100.0, 100.0)))
    });
    let advised = world.advise();
    let files: Vec<_> = advised.report.files().collect();
    assert!(files.len() == 3 && files[0].0 != files[1].0 && files[0].0.len() < 255);
    // YAML 1.1, which kubectl reads, takes a bare `on` for true.
    assert!(!files[0].1.contains("name: on\n"), "{}", files[0].1);
    assert!(advised.report.to_text(true).lines().all(|line| line.chars().count() <= 100));
}

#[test]
fn the_table_always_shows_the_starved_and_says_what_it_leaves_out() {
    let inputs = Company { days: 2, ..Company::default() }.inputs().unwrap();
    let text = Advised::of(&inputs, &Settings::default()).report.to_text(false);
    assert!(text.contains("Deployment/web/images") && text.contains("other changes would save"), "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
}
