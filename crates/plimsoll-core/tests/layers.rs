//! Imports between the core's top-level modules run one way.

use regex_lite::Regex;
use std::fs;
use std::path::Path;

/// A module may import only from the layers before its own.
const LAYERS: &[&[&str]] = &[
    &["quantity", "disruption"],
    &["units"],
    &["object"],
    &["tuning"],
    &["deadlines", "devices", "event", "load", "numa"],
    &["cluster"],
    &["framework"],
    &["model"],
    &["moves"],
    &["controller"],
    &["scheduling", "workloads", "nodes", "headroom"],
    &["engine"],
];

fn layer(module: &str) -> usize {
    let layer = LAYERS.iter().position(|layer| layer.contains(&module));
    layer.unwrap_or_else(|| panic!("give the module {module} a layer"))
}

/// The code in a file or under a folder, less its comments and tests.
fn code(path: &Path) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        String::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect()
    } else {
        let text = fs::read_to_string(path).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
    }
}

#[test]
fn no_module_imports_from_its_own_layer_or_above() {
    let import = Regex::new(r"\bcrate::(\{|\w+)").unwrap();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        for found in import.captures_iter(&code(&path)) {
            let imported = &found[1];
            assert_ne!(imported, "{", "{module} should import from one module a line");
            assert!(imported == module || layer(imported) < layer(module), "{module} imports {imported}");
        }
    }
}
