//! What an error holds besides its code and its text.

use std::error::Error as _;
use std::io;
use std::sync::mpsc;

use super::api::{Error, ErrorCode};
use super::*;

/// The error that `on_failure` hears of when a job returns `cause()`.
fn failure_of<E: std::fmt::Display + Send + 'static>(cause: fn() -> E) -> Error {
    let rig = Rig::with(0..1);
    let (sender, failures) = mpsc::channel();
    let work = handler_returning(move |_| Err::<(), E>(cause()))
        .stop_after(1)
        .on_failure(move |failure| sender.send(failure.error().clone()).unwrap());
    rig.consumer().serve(work).done().unwrap();
    failures.try_recv().unwrap()
}

#[test]
fn a_failed_job_keeps_its_own_error() {
    let error = failure_of(|| io::Error::new(io::ErrorKind::StorageFull, "no room"));
    assert!(error.to_string().ends_with(" failed: no room"), "{error}");
    let cause: &io::Error = error.source().unwrap().downcast_ref().unwrap();
    assert_eq!(
        (error.code(), cause.kind()),
        (ErrorCode::JobFailed, io::ErrorKind::StorageFull)
    );

    let error = failure_of(|| Box::<dyn std::error::Error + Send + Sync>::from(std::fmt::Error));
    assert!(error.source().unwrap().is::<std::fmt::Error>());

    let error = failure_of(|| Error::new(ErrorCode::Timeout, "late"));
    assert_eq!(
        error
            .source()
            .unwrap()
            .downcast_ref::<Error>()
            .unwrap()
            .code(),
        ErrorCode::Timeout
    );

    let error = failure_of(|| "only text");
    assert!(
        error.source().is_none() && error.to_string().ends_with("only text"),
        "{error}"
    );
}

#[test]
fn a_refusal_has_the_brokers_code() {
    const CONSUMER_BUSY: i32 = 5;
    let rig = Rig::with(0..0);
    let _first = rig.consumer();
    let broker_code = |subscription| {
        rig.client()
            .subscribe(subscription)
            .done()
            .unwrap_err()
            .broker_code()
    };
    assert_eq!(broker_code(subscription().topic("t")), Some(CONSUMER_BUSY));
    assert_eq!(broker_code(subscription()), None);
}

#[cfg(target_os = "linux")]
#[test]
fn a_refused_connection_keeps_the_systems_error() {
    // A socket that is bound but does not listen keeps its port from others.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let config = Config::new(&format!("pulsar://{}", socket.local_addr().unwrap())).unwrap();
    let client = connect(config.operation_timeout(Duration::from_secs(2)));
    let error = client
        .subscribe(subscription().topic("t"))
        .done()
        .unwrap_err();
    let cause: &io::Error = error.source().unwrap().downcast_ref().unwrap();
    assert_eq!(
        (error.code(), cause.kind()),
        (ErrorCode::ConnectFailed, io::ErrorKind::ConnectionRefused)
    );
}
