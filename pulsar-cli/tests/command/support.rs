use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

pub use pulsar_testkit::{Config, Damage, Fault, Message, Publication, Request, Server, wire};

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn command(server: &Server, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pulsarcat"));
    command
        .args(arguments.split(' '))
        .env_clear()
        .env("PULSAR_URL", server.url());
    // Windows finds its socket library through this.
    command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
    command
}

pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub fn run(server: &Server, arguments: &str) -> Outcome {
    finish(&mut command(server, arguments))
}

/// A broker whose topic `t` holds these, with a subscription `s` at its beginning.
pub fn broker(publications: impl IntoIterator<Item = Publication>) -> Server {
    broker_with(Config::default(), publications)
}

pub fn broker_with(config: Config, publications: impl IntoIterator<Item = Publication>) -> Server {
    let server = Server::start(config).unwrap();
    server.cluster().create_subscription("t", "s");
    publications
        .into_iter()
        .for_each(|publication| _ = server.cluster().publish("t", publication));
    server
}

/// The numbers below `count`, in batches of ten.
pub fn numbers(count: usize) -> Vec<Publication> {
    let numbers: Vec<String> = (0..count).map(|number| number.to_string()).collect();
    numbers
        .chunks(10)
        .map(|batch| Publication::batch(batch.iter().map(String::as_str)))
        .collect()
}

/// A path that no other test uses.
pub fn scratch_file(name: &str) -> String {
    format!(
        "{}/{name}-{}",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    )
}

pub fn unacked(server: &Server) -> usize {
    server.cluster().unacked("t", "s").len()
}

pub fn last_subscribe(server: &Server) -> wire::Subscribe {
    let subscribe = |received: &pulsar_testkit::Received| match &received.command {
        wire::Command::Subscribe(subscribe) => Some(wire::Subscribe::clone(subscribe)),
        _ => None,
    };
    server
        .cluster()
        .commands()
        .iter()
        .rev()
        .find_map(subscribe)
        .unwrap()
}

/// A process with piped output, which is killed when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub fn stdout_line(&mut self) -> String {
        line(self.0.stdout.as_mut().unwrap())
    }

    pub fn stderr_line(&mut self) -> String {
        line(self.0.stderr.as_mut().unwrap())
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits for its end, with what it has yet to write.
    pub fn outcome(&mut self) -> Outcome {
        let stdout = std::io::read_to_string(self.0.stdout.as_mut().unwrap()).unwrap();
        let stderr = std::io::read_to_string(self.0.stderr.as_mut().unwrap()).unwrap();
        Outcome {
            status: self.status().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn status(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

/// Reads no further than the line's end.
fn line(pipe: impl std::io::Read) -> String {
    BufReader::with_capacity(1, pipe)
        .lines()
        .next()
        .expect("a line comes")
        .unwrap()
}
