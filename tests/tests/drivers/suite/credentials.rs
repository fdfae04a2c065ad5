use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use pulsar_testkit::wire::Command;

use super::api::{ClientOptions, ErrorCode, Token};
use super::*;

#[test]
fn a_source_that_does_not_answer_is_asked_once_at_a_time() {
    let rig = Rig::with(0..1);
    let (release, released) = mpsc::channel::<()>();
    let (released, calls) = (Mutex::new(released), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    let source = Token::callback(move || {
        counted.fetch_add(1, Ordering::Relaxed);
        _ = released.lock().unwrap().recv();
        Ok("token".to_owned())
    });
    let client =
        connect(ClientOptions::new(rig.config().connect_timeout(MOMENT * 5)).authenticator(source));
    let refused = client
        .subscribe(subscription().topic("t").subscribe_timeout(MOMENT * 40))
        .done()
        .unwrap_err();
    assert_eq!(
        (refused.code(), calls.load(Ordering::Relaxed)),
        (ErrorCode::Timeout, 1),
        "{refused}"
    );
    assert!(
        !rig.server
            .cluster()
            .commands()
            .iter()
            .any(|it| matches!(it.command, Command::Connect(_)))
    );
    drop(release);
    assert_eq!(
        take(
            &mut client.subscribe(subscription().topic("t")).done().unwrap(),
            1
        ),
        [0]
    );
}
