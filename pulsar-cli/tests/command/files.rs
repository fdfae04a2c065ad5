//! What `consume` leaves in a file, and when it acknowledges that.

use std::fs::{self, File};
use std::process::Command;

use crate::support::*;

fn appending(path: &str) -> File {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
}

fn lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_full_disk_leaves_whole_lines_and_the_next_run_adds_the_rest() {
    let (server, path) = (broker(numbers(1000)), scratch_file("full"));
    let mut limited = Command::new("sh");
    limited.args([
        "-c",
        r#"ulimit -f 1; exec "$@""#,
        "sh",
        env!("CARGO_BIN_EXE_pulsarcat"),
    ]);
    limited.args([
        "consume",
        "t",
        "-s",
        "s",
        "-e",
        "--unsubscribe",
        "-u",
        server.url(),
    ]);
    let outcome = finish(limited.stdout(File::create(&path).unwrap()));
    assert!(
        outcome.status == 1 && outcome.stderr.contains("cannot write to stdout"),
        "{outcome:?}"
    );
    let written = 1000 - unacked(&server);
    assert!(written > 0);
    assert_eq!(fs::read_to_string(&path).unwrap(), lines(0..written));

    let outcome = finish(command(&server, "consume t -s s -e").stdout(appending(&path)));
    assert_eq!(
        (outcome.status, outcome.stderr.as_str(), unacked(&server)),
        (0, "", 0)
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), lines(0..1000));
}

#[test]
fn nothing_is_glued_to_a_torn_line() {
    let (server, path) = (broker(numbers(2)), scratch_file("torn"));
    for (arguments, after) in [
        ("read t --format {value},", "to0,1,"),
        ("read t", "to\n0\n1\n"),
        ("consume t -s s -e", "to\n0\n1\n"),
    ] {
        fs::write(&path, "to").unwrap();
        assert_eq!(
            finish(command(&server, arguments).stdout(appending(&path))).status,
            0
        );
        assert_eq!(fs::read_to_string(&path).unwrap(), after);
    }
}

#[test]
fn a_file_leaves_no_backlog_once_idle() {
    let (server, path) = (broker(numbers(30)), scratch_file("idle"));
    let _running = Running(
        command(&server, "consume t -s s")
            .stdout(File::create(&path).unwrap())
            .spawn()
            .unwrap(),
    );
    server.wait_until(|cluster| cluster.backlog("t", "s") == 0);
    assert_eq!(fs::read_to_string(&path).unwrap(), lines(0..30));
}

/// A stand-in for `fdatasync` plays a disk that fails.
#[cfg(target_env = "gnu")]
#[test]
fn what_could_not_be_synced_is_not_acknowledged() {
    let (source, library) = (
        scratch_file("failing") + ".c",
        scratch_file("failing") + ".so",
    );
    fs::write(
        &source,
        "#include <errno.h>\nint fdatasync(int fd) { errno = EIO; return -1; }\n",
    )
    .unwrap();
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o", &library, &source])
            .status()
            .unwrap()
            .success()
    );
    for arguments in ["consume t -s s", "consume t -s s -e"] {
        let server = broker(numbers(30));
        let file = File::create(scratch_file("unsynced")).unwrap();
        let outcome = finish(
            command(&server, arguments)
                .env("LD_PRELOAD", &library)
                .stdout(file),
        );
        assert_eq!((outcome.status, unacked(&server)), (1, 30), "{outcome:?}");
    }
}
