//! Running the binary in a folder of its own.

use serde_json::Value;
use std::process::{Command, Output};

/// Writes the files into a new folder, and runs the binary there with no cluster configured.
pub(crate) fn plimsoll(files: &[(&str, &str)], arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command.args(arguments).current_dir(&folder).env_clear().env("HOME", folder.path()).output().unwrap()
}

/// What a run that must succeed printed.
#[track_caller]
pub(crate) fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub(crate) fn json(output: Output) -> Value {
    serde_json::from_str(&stdout(output)).unwrap()
}

/// Checks that a run ended as bad input, with no result and with a message that has all these parts.
#[track_caller]
pub(crate) fn assert_bad_input(output: Output, parts: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{message}");
    parts.iter().for_each(|part| assert!(message.contains(part), "{part:?} is not in {message:?}"));
}
