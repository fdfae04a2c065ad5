//! `pulsarcat`: Apache Pulsar topics in a terminal.

mod connection;
mod consume;
mod decryption;
mod demo;
mod drain;
mod ending;
mod output;
mod parse;
mod read;
mod report;
#[cfg(unix)]
mod run;
mod silence;
mod source;
mod subscription;
mod tail;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::ending::Ending;

const EXAMPLES: &str = "\
Examples:
  pulsarcat demo                                       try it with no broker
  pulsarcat read orders --tail 10 -o json              the last ten messages of each partition
  pulsarcat read orders --from 15m -f                  from a quarter of an hour ago, and on
  pulsarcat consume orders -s billing -t shared        print, then acknowledge
  pulsarcat run orders -s billing -j 8 -- ./bill       one job per message, eight at once

Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but with bad messages, 130 a second signal.";

/// Read and consume Apache Pulsar topics. Messages go to stdout, and all else to stderr.
#[derive(Debug, Parser)]
#[command(name = "pulsarcat", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Try it with no broker: the real client against a built-in model of one
    Demo,
    /// Look at a topic, and leave no trace
    Read(Box<read::ReadArgs>),
    /// Join a subscription: print each message, then acknowledge it
    Consume(Box<consume::ConsumeArgs>),
    /// Run a command for each message, and settle the message by its exit status
    #[cfg(unix)]
    Run(Box<run::RunArgs>),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    ending::exit_code(match Cli::parse().command {
        Command::Demo => demo::run(),
        Command::Read(args) => read::run(&args),
        Command::Consume(args) => consume::run(&args),
        #[cfg(unix)]
        Command::Run(args) => run::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pulsarcat", &mut script);
            _ = std::io::Write::write_all(&mut std::io::stdout(), &script);
            Ok(Ending::Done)
        }
    })
}

#[test]
fn the_options_are_consistent() {
    Cli::command().debug_assert();
}
