//! A `scripts/pulsar` that keeps a broker or a cluster, and removes it when this process lets go or dies.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command};

use serde_json::Value;

use super::log_tail;

#[derive(Debug)]
pub(super) struct Keeper {
    child: Child,
    answers: BufReader<ChildStdout>,
    log: PathBuf,
}

impl Keeper {
    /// The first [`answer`](Self::answer) comes once everything serves.
    pub fn spawn(mut command: Command, settings: &[(&str, &str)], log: PathBuf) -> Self {
        for (key, value) in settings {
            command.arg("--set").arg(format!("{key}={value}"));
        }
        let mut child = command.spawn().expect("scripts/pulsar starts");
        let answers = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Self {
            child,
            answers,
            log,
        }
    }

    pub fn order(&mut self, order: &str) {
        let orders = self.child.stdin.as_mut().expect("stdin is piped");
        writeln!(orders, "{order}").expect("the keeper is alive");
        assert_eq!(self.answer().get("error"), None, "the answer to `{order}`");
    }

    pub fn answer(&mut self) -> Value {
        let mut line = String::new();
        self.answers
            .read_line(&mut line)
            .expect("the keeper's answer can be read");
        serde_json::from_str(&line)
            .unwrap_or_else(|_| panic!("Pulsar failed; {}", log_tail(&self.log)))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Waiting closes stdin first, which is the order to remove everything.
        let _ = self.child.wait();
    }
}
