//! Finding, running and stopping programs.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::wait_for;

/// The path of an installed program, from `$KUBEBUILDER_ASSETS` or `$PATH`. A missing one fails the test.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let lists = ["KUBEBUILDER_ASSETS", "PATH"].map(|variable| env::var_os(variable).unwrap_or_default());
    let found = lists.iter().flat_map(env::split_paths).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| {
        panic!("{name} is not in $KUBEBUILDER_ASSETS or $PATH; install it with: export PATH=\"$(.ci/install):$PATH\"")
    })
}

/// Runs a command to its end and returns its standard output. A failure fails the test.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A running program. Dropping it sends SIGKILL and, if the test is failing, prints the end of its log.
///
/// A Rust panic in the log fails the test then, even one that the program survived.
#[must_use = "the program is killed when this is dropped"]
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
    lines_shown: usize,
}

impl Process {
    /// Starts `command`, with its standard output and error going to one log.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
        let log = NamedTempFile::new().expect("a log file");
        let sink = || log.as_file().try_clone().expect("a handle on the log");
        let child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {name}: {error}")),
            name,
            log,
            lines_shown: 100,
        }
    }

    /// Shows little of the log on failure, so that it does not bury that of the program under test.
    pub(crate) fn terse(mut self) -> Self {
        self.lines_shown = 3;
        self
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).expect("a readable log")).into_owned()
    }

    /// Waits until the log contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(&format!("{} to log {text:?}", self.name), || self.log().contains(text));
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the status of a child")
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// Sends SIGTERM and waits for it to end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL and waits for it to end.
    pub fn kill(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Freezes it with SIGSTOP.
    #[track_caller]
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    /// Thaws it with SIGCONT.
    #[track_caller]
    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Fails the test if it has ended.
    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("{} has ended: {status}", self.name);
        }
    }

    #[track_caller]
    fn signal(&mut self, signal: Signal) {
        // The id of a child that has been waited for may belong to another process by now.
        self.assert_running();
        kill_process(Pid::from_child(&self.child), signal).expect("a signal to a child");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(self.lines_shown)..];
            eprintln!("---- the end of the log of {} ({}) ----\n{}", self.name, self.id(), tail.join("\n"));
        } else if let Some(start) = log.find(" panicked at ") {
            panic!("{}{}", self.name, log[start..].lines().take(20).collect::<Vec<_>>().join("\n"));
        }
    }
}
