//! `-X`, `--config` and the environment.

use pulsar_io_mio::{Settings, Subscription};
use pulsar_testkit::wire::{Command, Subscribe};
use pulsar_testkit::{Config, Server};

use crate::support::{file, pulsarcat, read, serve};

fn last<T>(server: &Server, pick: impl Fn(&Command) -> Option<T>) -> T {
    server
        .cluster()
        .commands()
        .iter()
        .rev()
        .find_map(|received| pick(&received.command))
        .unwrap()
}

fn last_token(server: &Server) -> String {
    last(server, |command| match command {
        Command::Connect(connect) => {
            String::from_utf8(connect.auth_data.clone().unwrap_or_default()).ok()
        }
        _ => None,
    })
}

fn last_subscribe(server: &Server) -> Subscribe {
    last(server, |command| {
        if let Command::Subscribe(it) = command {
            Some(Subscribe::clone(it))
        } else {
            None
        }
    })
}

#[test]
fn options_beat_settings_which_beat_the_environment_which_beats_the_file() {
    let servers = [(); 4].map(|()| serve(Config::default()));
    let [of_file, of_variable, of_setting, of_option] = servers.each_ref().map(Server::url);
    let conf = file(format!(
        "brokerServiceUrl={of_file}\nauthPlugin=AuthenticationToken\nauthParams=token:0"
    ));
    let variables = [("PULSAR_URL", of_variable), ("PULSAR_TOKEN", "1")];
    let setting = format!("-XserviceUrl={of_setting}");
    let arguments = [
        "read",
        "orders",
        "--config",
        &conf,
        &setting,
        "-XauthParams=2",
        "-u",
        of_option,
        "--token=3",
    ];
    for (layer, (argument_count, variable_count)) in
        [(4, 0), (4, 2), (6, 2), (9, 2)].into_iter().enumerate()
    {
        pulsarcat(&arguments[..argument_count], &variables[..variable_count]).assert_hello();
        assert_eq!(last_token(&servers[layer]), layer.to_string());
    }
}

#[test]
fn a_credential_for_a_tls_url_is_not_sent_to_a_plain_one() {
    let server = serve(Config::default());
    let (plain, secure) = (server.url(), "pulsar+ssl://127.0.0.1:6651");
    let by_setting = format!("-XserviceUrl={plain}");
    let is_refused = |arguments: &[&str], variables: &[(&str, &str)]| {
        let outcome = pulsarcat(&[&["read", "orders"], arguments].concat(), variables);
        outcome.assert_error(
            "invalid_config",
            "was given for a TLS URL, and is not sent in clear",
        );
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    };
    let token = "authPlugin=AuthenticationToken\nauthParams=token:hunter2";
    for conf in [
        format!("{token}\nbrokerServiceUrl={secure}"),
        format!("webServiceUrl=https://127.0.0.1:8443\n{token}"),
        format!(
            "serviceUrl={secure}\nauthPlugin=AuthenticationBasic\nauthParams=userId:u,password:hunter2"
        ),
    ] {
        let conf = file(conf);
        is_refused(&["--config", &conf], &[("PULSAR_URL", plain)]);
        is_refused(&["--config", &conf, "-u", plain], &[]);
        is_refused(&["--config", &conf, &by_setting], &[]);
    }
    is_refused(
        &["-u", plain],
        &[("PULSAR_URL", secure), ("PULSAR_TOKEN", "hunter2")],
    );
    let mut settings = Settings::new();
    settings
        .set("serviceUrl", secure)
        .unwrap()
        .set("authPlugin", "token")
        .unwrap();
    settings
        .set("authParams", "hunter2")
        .unwrap()
        .load(file(format!("serviceUrl={plain}")))
        .unwrap();
    assert!(
        settings
            .client_options()
            .unwrap_err()
            .to_string()
            .contains("is not sent in clear")
    );
    assert_eq!(server.cluster().commands().len(), 0);

    let conf = file(format!("brokerServiceUrl={secure}\n{token}"));
    for (own, sent) in [
        ("--token=own", "own"),
        ("-XauthParams=set", "set"),
        ("-XauthPlugin=none", ""),
    ] {
        read(plain, &["--config", &conf, own]).assert_hello();
        assert_eq!(last_token(&server), sent);
    }
}

#[test]
fn consumer_settings_reach_the_broker_and_yield_to_options() {
    let server = serve(Config::default());
    let mut arguments = vec![
        "consume",
        "-u",
        server.url(),
        "-s",
        "s",
        "-n",
        "1",
        "--name",
        "of-option",
    ];
    for setting in [
        "topicNames=orders",
        "subscriptionType=key-shared",
        "subscriptionInitialPosition=Earliest",
        "subscription_mode=NonDurable",
        "consumerName=of-setting",
        "priorityLevel=3",
        "properties=a:1,b=2",
        r#"subscriptionProperties={"c": 3}"#,
        r#"keySharedPolicy={"ranges": [[0, 9], {"start": 10, "end": 65535}]}"#,
        "receiverQueueSize=7",
    ] {
        arguments.extend(["-X", setting]);
    }
    pulsarcat(&arguments, &[]).assert_hello();
    let sent = last_subscribe(&server);
    assert_eq!(
        (sent.consumer_name(), sent.priority_level, sent.durable),
        ("of-option", Some(3), Some(false))
    );
    let ranges = sent.key_shared_meta.unwrap().hash_ranges;
    assert_eq!(
        (
            sent.metadata.len(),
            sent.subscription_properties.len(),
            ranges.len()
        ),
        (2, 1, 2)
    );
    let cluster = server.cluster();
    let mut flows = cluster
        .commands()
        .iter()
        .filter_map(|received| match &received.command {
            Command::Flow(flow) => Some(flow.message_permits),
            _ => None,
        });
    assert_eq!(flows.next(), Some(7));
}

#[test]
fn units_and_counts_are_javas() {
    use std::time::Duration;

    use pulsar_io_mio::{Backoff, DeadLetter};

    let mut settings = Settings::new();
    for (name, value) in [
        ("acknowledgementsGroupTimeMicros", "5000"),
        (
            "negativeAckRedeliveryBackoff",
            "minDelayMs:1000,maxDelayMs:8000,multiplier:3",
        ),
        ("ackTimeoutMillis", "2000"),
        ("patternAutoDiscoveryPeriod", "9"),
        ("autoUpdatePartitionsIntervalSeconds", "20"),
        ("receiverQueueSize", "0"),
        ("retryEnable", "true"),
        (
            "deadLetterPolicy",
            r#"{"maxRedeliverCount": 3, "deadLetterTopic": "d", "retryLetterTopic": "r"}"#,
        ),
    ] {
        settings.set(name, value).unwrap();
    }
    let expected = Subscription::shared("s")
        .ack_group_time(Duration::from_millis(5))
        .nack_backoff(Backoff::doubling(Duration::from_secs(1), Duration::from_secs(8)).factor(3.0))
        .ack_timeout(Duration::from_secs(2))
        .discovery_interval(Duration::from_secs(9))
        .queue_size(1)
        .retry(true)
        .retry_topic("r")
        .dead_letter(DeadLetter::max_deliveries(4).topic("d"));
    assert_eq!(
        format!(
            "{:?}",
            settings.apply_to(Subscription::shared("s")).unwrap()
        ),
        format!("{expected:?}")
    );
}

#[test]
fn a_client_conf_is_read_as_it_is() {
    let server = serve(Config::default());
    let token = file("from-a-file\r\n");
    let conf = format!(
        "\u{FEFF}# Ours\r\nwebServiceUrl=https://localhost:8443/\r\nbrokerServiceUrl = {}/ \r\n\
         serviceUrl=http://localhost:8080/\r\nauthPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken\r\n\
         authParams=file://{}\r\ntlsAllowInsecureConnection=false\r\ntlsEnableHostnameVerification=false\r\n\
         tlsTrustCertsFilePath=\r\nuseKeyStoreTls=false\r\ntlsTrustStoreType=JKS\r\nwebserviceTlsProvider=JDK",
        server.url(),
        token.replace('\\', "/").replace('-', "%2D"),
    );
    pulsarcat(&["read", "orders", "--config", &file(conf)], &[]).assert_hello();
    assert_eq!(last_token(&server), "from-a-file");
}

#[test]
fn a_property_file_is_javas_and_a_line_meant_for_a_shell_is_refused() {
    let server = serve(Config::default());
    for (line, name) in [
        ("consumerName=team #1", "team #1"),
        (r"consumerName a \# b", "a # b"),
        (r#"consumerName:\"a\""#, "\"a\""),
    ] {
        let arguments = [
            "consume",
            "orders",
            "-u",
            server.url(),
            "-s",
            name,
            "-n1",
            "--from=earliest",
        ];
        pulsarcat(&[&arguments[..], &["--config", &file(line)]].concat(), &[]).assert_hello();
        assert_eq!(last_subscribe(&server).consumer_name(), name);
    }
    for (line, cause) in [
        (&b"consumerName=a # ours"[..], "give a comment its own line"),
        (b"consumerName=\"a\"", "has quotes"),
        (b"\"consumerName\"=a", "has a quote"),
        (b"export consumerName=a", "no `export`"),
        (b"consumerName=caf\xE9", "is not text"),
    ] {
        let path = file(line);
        let outcome = read(server.url(), &["--config", &path]);
        outcome.assert_error("invalid_config", cause);
        assert!(outcome.stderr.contains(&path), "{outcome:?}");
    }
}

#[test]
fn a_wrong_setting_is_named_and_its_value_is_not() {
    let server = serve(Config::default());
    for (setting, cause) in [
        (
            "recieverQueueSize=hunter2",
            "did you mean receiverQueueSize?",
        ),
        ("ackTimeout=hunter2", "did you mean ackTimeoutMillis?"),
        ("authParams:token:hunter2", "NAME=VALUE"),
        ("authParams:token:hunter2==", "a setting's name"),
        ("authParams=token:hunter2", "needs authPlugin"),
        ("authPlugin=hunter2", "must be AuthenticationToken"),
        (
            "operationTimeoutMs=hunter2",
            "operationTimeoutMs must be a whole number",
        ),
        ("priorityLevel=70000", "too large"),
        ("subscriptionType=hunter2", "one of Exclusive, Shared"),
        ("deadLetterPolicy={\"hunter2", "not JSON"),
        (
            "deadLetterPolicy=max:3",
            "only the fields maxRedeliverCount",
        ),
        ("useKeyStoreTls=true", "has no meaning here: key stores"),
        ("socks5ProxyAddress=hunter2", "has no meaning here"),
    ] {
        let outcome = read(server.url(), &["-X", setting]);
        outcome.assert_error("invalid_config", cause);
        assert!(
            outcome.status == Some(2) && !outcome.stderr.contains("hunter2"),
            "{outcome:?}"
        );
    }
    for (conf, cause) in [
        ("\nauthPlugn=a", "line 2 of the settings file"),
        ("{\"a\": 1}", "is JSON"),
    ] {
        read(server.url(), &["--config", &file(conf)]).assert_error("invalid_config", cause);
    }
    for url in [
        "pulsar://user:hunter2@127.0.0.1",
        "pulsar://127.0.0.1/?token=hunter2",
    ] {
        let outcome = read(url, &[]);
        outcome.assert_error("invalid_url", "127.0.0.1");
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    let only_http = file("webServiceUrl=http://localhost:8080/");
    pulsarcat(&["read", "orders", "--config", &only_http], &[])
        .assert_error("invalid_url", "pulsar://HOST:6650");
}

#[test]
fn a_setting_without_meaning_says_so_and_the_command_goes_on() {
    let server = serve(Config::default());
    read(server.url(), &["-X", "numIoThreads=4", "-q"]).assert_hello();
    let outcome = read(server.url(), &["-X", "numIoThreads=4"]);
    assert_eq!(outcome.stdout, "hello\n");
    assert!(
        outcome
            .stderr
            .starts_with("warning: numIoThreads has no meaning here: one thread"),
        "{outcome:?}"
    );
}

#[test]
fn no_number_for_any_listed_setting_panics_or_stalls() {
    let (server, list) = (
        serve(Config::default()),
        pulsarcat(&["consume", "-X", "list"], &[]),
    );
    assert_eq!(
        (list.status, list.stdout.lines().count()),
        (Some(0), Settings::list().count())
    );
    for setting in
        Settings::list().filter(|setting| setting.has_effect && setting.names != ["listenerName"])
    {
        for number in [0, u64::from(u32::MAX), u64::MAX] {
            let setting = format!("-X{}={number}", setting.names[0]);
            let subscription = [
                "consume",
                "orders",
                "-u",
                server.url(),
                "-s",
                &setting[2..],
                "--from=earliest",
            ];
            let outcome = pulsarcat(&[&subscription[..], &["-n1", &setting]].concat(), &[]);
            assert!(
                outcome.stdout == "hello\n" || outcome.stderr.starts_with("error["),
                "{setting}: {outcome:?}"
            );
            assert!(
                !outcome.stderr.contains("panicked"),
                "{setting}: {outcome:?}"
            );
        }
    }
}

#[test]
fn debug_shows_no_secret() {
    let data = r#"{"privateKey": "data:application/json,{\"client_secret\":\"hunter2\"}"}"#;
    for (plugin, parameters) in [
        ("token", "hunter2"),
        ("basic", "userId:u,password:hunter2"),
        ("oauth2", data),
    ] {
        let mut settings = Settings::new();
        settings.set("serviceUrl", "pulsar://localhost").unwrap();
        settings
            .set("authPlugin", plugin)
            .unwrap()
            .set("authParams", parameters)
            .unwrap();
        let shown = format!("{settings:?} {:?}", settings.client_options().unwrap());
        assert!(
            !shown.contains("hunter2") && !shown.contains("104, 117"),
            "{shown}"
        );
    }
}
