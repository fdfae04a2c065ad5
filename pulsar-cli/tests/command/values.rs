//! The options that say how values are read.

use crate::support::*;

#[test]
fn a_named_charset_turns_values_into_utf8() {
    let server = broker([Publication::single(b"h\0\xE9\0".to_vec())]);
    let outcome = finish(&mut command(&server, "read t --charset UTF-16LE"));
    assert_eq!(
        (outcome.status, outcome.stdout.as_str()),
        (0, "hé\n"),
        "{outcome:?}"
    );
    for (options, cause) in [
        ("--charset klingon", "`klingon`"),
        ("--charset latin1 --decode json", "for text"),
    ] {
        let outcome = finish(&mut command(&server, &format!("read t {options}")));
        assert!(
            outcome.status == 2 && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause() {
    let ambiguous = r#"{"type":"recrod","name":"R"}"#;
    let (server, file) = (
        broker([Publication::single(ambiguous)]),
        scratch_file("doubtful"),
    );
    for (content, cause) in [
        (&b"\xFF\x00"[..], "it is not text"),
        (ambiguous.as_bytes(), "use --sample"),
    ] {
        std::fs::write(&file, content).unwrap();
        let outcome = finish(command(&server, "read t --schema").arg(&file));
        assert_eq!(outcome.status, 2, "{outcome:?}");
        assert!(
            outcome.stderr.contains(&file) && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
    }
    let outcome = finish(command(&server, "read t --sample").arg(&file));
    assert_eq!(
        (outcome.status, outcome.stdout.trim_end()),
        (0, ambiguous),
        "{outcome:?}"
    );
}
