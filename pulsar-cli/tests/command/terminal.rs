//! On a pseudo-terminal.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::*;

/// The end that shows what was written, and the end that a process writes to.
fn terminal() -> (File, File) {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let name = ptsname(&screen, []).unwrap();
    let device = rustix::fs::open(
        name,
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    );
    (screen.into(), device.unwrap().into())
}

fn read_until(screen: &mut File, text: &str) -> String {
    let (mut shown, mut byte) = (Vec::new(), [0]);
    while !shown.ends_with(text.as_bytes()) {
        screen
            .read_exact(&mut byte)
            .unwrap_or_else(|_| panic!("only {:?}", String::from_utf8_lossy(&shown)));
        shown.extend(byte);
    }
    String::from_utf8(shown).unwrap()
}

fn start(server: &Server, arguments: &str, stdout: impl Into<Stdio>, stderr: File) -> Running {
    Running(
        command(server, arguments)
            .env("TERM", "xterm")
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .unwrap(),
    )
}

#[test]
fn progress_shows_while_stdout_goes_elsewhere_and_is_cleared_at_the_end() {
    let server = broker([Publication::batch(["a", "b", "c"])]);
    let (mut screen, device) = terminal();
    let mut child = start(&server, "consume t -s s --stats", Stdio::null(), device);
    read_until(&mut screen, "3 messages, ");
    child.signal(Signal::TERM);
    assert!(read_until(&mut screen, "received=3").ends_with("\x1b[2Kreceived=3"));
    assert_eq!((child.status(), unacked(&server)), (Some(0), 0));
}

#[test]
fn messages_on_a_terminal_are_escaped_and_have_no_progress_among_them() {
    let server = broker([Publication::single("a\x1b[2J")]);
    let (mut screen, device) = terminal();
    let _running = start(
        &server,
        "read t -f --idle 2s --stats",
        device.try_clone().unwrap(),
        device,
    );
    assert_eq!(
        read_until(&mut screen, "received=1"),
        "a\\u{1b}[2J\r\nreceived=1"
    );
}
