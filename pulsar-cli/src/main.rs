//! `pulsarcat`: Apache Pulsar topics in a terminal.

fn main() -> std::process::ExitCode {
    pulsarcat::main()
}
