//! A mistyped argument acknowledges nothing, moves nothing and registers nothing.

use crate::support::*;

const PART: &str = r#"{"type":"record","name":"Part","fields":[{"name":"name","type":"string"},{"name":"n","type":"int"}]}"#;
const BARE_PART: &str =
    r#"{"type":"record","name":"Part","fields":[{"name":"name","type":"string"}]}"#;
const BOLT: (&str, &[u8]) = (PART, b"\x08bolt\x06");
const BARE_NUT: (&str, &[u8]) = (BARE_PART, b"\x06nut");

/// Each message with its Avro schema.
fn typed(messages: &[(&str, &[u8])]) -> Server {
    let server = broker([]);
    for (definition, payload) in messages {
        let schema_data = definition.as_bytes().to_vec();
        let schema = wire::Schema {
            kind: wire::SchemaType::Avro.into(),
            schema_data,
            ..Default::default()
        };
        let version = server.cluster().add_schema("t", schema);
        server.cluster().publish(
            "t",
            Publication::single(payload.to_vec()).schema_version(version),
        );
    }
    server
}

#[test]
fn a_wrong_argument_is_found_before_the_subscription_is_touched() {
    let server = broker([Publication::single("a")]);
    for (options, advice) in [
        ("--format json", "-o json"),
        (r"--format value\n", "names no field"),
        ("--format=", "names no field"),
        ("--schema /no/such/file", "cannot use the schema file"),
        ("--decrypt-key oops", "NAME=FILE"),
        ("--declare-schema", "--schema"),
        ("--from 15m", "--seek"),
        ("--queue 0", "at least 1"),
    ] {
        let outcome = run(
            &server,
            &format!("consume t -s s -e --seek latest --unsubscribe {options}"),
        );
        assert!(
            outcome.status == 2 && outcome.stderr.contains(advice),
            "{options}: {outcome:?}"
        );
    }
    assert_eq!(server.cluster().count(Request::Subscribe), 0);
}

#[test]
fn a_path_that_the_schema_lacks_is_an_error_before_any_ack() {
    let server = typed(&[BOLT, BOLT]);
    for arguments in [
        r"read t --format {value.nn}\n",
        r"consume t -s s -e --format {value.name}{value.nn}\n",
        r"consume t -s s -e --format {value.nn} --on-bad-message discard",
        #[cfg(unix)]
        "run t -s s -e --format {value.nn} --ack receipt -- /bin/sh",
        #[cfg(unix)]
        "run t -s s -e --sequence-key {value.nn} -- /bin/echo",
        #[cfg(unix)]
        "run t -s s -e --job-id {value.nn} -- /bin/echo",
    ] {
        let outcome = run(&server, arguments);
        assert_eq!(
            (outcome.status, outcome.stdout.as_str(), unacked(&server)),
            (2, "", 2),
            "{outcome:?}"
        );
        assert!(
            outcome.stderr.contains("{value.nn}") && outcome.stderr.contains("only n, name"),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_path_that_only_some_versions_have_is_empty_in_the_others() {
    assert_eq!(
        run(&typed(&[BOLT, BARE_NUT]), "read t --format <{value.n}>").stdout,
        "<3><>"
    );
    let evolved = typed(&[BARE_NUT, BOLT]);
    assert!(
        run(&evolved, "read t --format <{value.n}>")
            .stderr
            .contains("write {value.n?}")
    );
    assert_eq!(
        run(&evolved, "read t --format <{value.n?}>").stdout,
        "<><3>"
    );
}

#[test]
fn a_reader_schema_is_declared_only_on_request() {
    let (server, file) = (broker([]), scratch_file("part"));
    std::fs::write(&file, PART).unwrap();
    for (option, is_declared) in [("", false), (" --declare-schema", true)] {
        let outcome =
            finish(command(&server, &format!("consume t -s s -e{option} --schema")).arg(&file));
        let declared = last_subscribe(&server)
            .schema
            .filter(|schema| !schema.schema_data.is_empty());
        assert_eq!(
            (outcome.status, declared.is_some()),
            (0, is_declared),
            "{outcome:?}"
        );
    }
    std::fs::write(&file, r#"{"name": "a sample"}"#).unwrap();
    let outcome =
        finish(command(&server, "consume t -s s -e --declare-schema --schema").arg(&file));
    assert!(
        outcome.status == 2 && outcome.stderr.contains("sample document"),
        "{outcome:?}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_closed_stdout_is_an_error_before_any_subscribe() {
    let server = broker([Publication::single("a")]);
    for arguments in ["read t", "consume t -s s -e", "run t -s s -e -- cat"] {
        let mut closing = std::process::Command::new("sh");
        closing.args([
            "-c",
            r#"exec "$@" >&-"#,
            "sh",
            env!("CARGO_BIN_EXE_pulsarcat"),
        ]);
        let outcome = finish(
            closing
                .args(arguments.split(' '))
                .env("PULSAR_URL", server.url()),
        );
        assert!(
            outcome.status == 1 && outcome.stderr.contains("stdout is closed"),
            "{outcome:?}"
        );
    }
    assert_eq!(server.cluster().count(Request::Subscribe), 0);
}

#[test]
fn a_token_after_an_unquoted_bearer_is_neither_sent_nor_shown() {
    let server = broker([]);
    let outcome = run(&server, "read t --token Bearer eyJsecret");
    assert!(
        outcome.status == 2 && !outcome.stderr.contains("eyJsecret"),
        "{outcome:?}"
    );
    assert_eq!(server.cluster().count(Request::Connect), 0);
}

#[test]
fn a_pattern_that_matches_nothing_fails_a_run_with_an_end() {
    for arguments in ["read --pattern x.*", "consume --pattern x.* -s s -e"] {
        let outcome = run(&broker([]), arguments);
        assert!(
            outcome.status == 1 && outcome.stderr.starts_with("error[topic_not_found]"),
            "{outcome:?}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_subscription_name_that_fits_no_dead_letter_topic_is_refused_at_the_start() {
    let server = broker([Publication::single("a")]);
    let command = "run t -s tenant/ns/fn --max-deliveries 1 -e --from earliest";
    let outcome = run(&server, &format!("{command} -- /bin/cat"));
    assert_eq!(outcome.status, 2, "{outcome:?}");
    assert!(outcome.stderr.contains("--dead-letter"), "{outcome:?}");
    let named = run(&server, &format!("{command} --dead-letter d -- /bin/cat"));
    assert_eq!((named.status, named.stdout.as_str()), (0, "a"), "{named:?}");
}
