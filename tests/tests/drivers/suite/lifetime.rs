use std::thread;

use super::api::{ErrorClass, ErrorCode};
use super::*;

#[test]
fn a_close_confirms_the_acks_and_ends_every_wait() {
    let rig = Rig::with(0..1);
    let mut consumer = rig.subscribe(subscription().ack_group_time(PATIENCE));
    let message = next(&mut consumer);
    let (mut receiver, listener) = (consumer.clone(), consumer.clone());
    let receiving = thread::spawn(move || receiver.recv().done().is_none());
    let listening = thread::spawn(move || while listener.recv_notice().done().is_some() {});
    consumer.ack(&message);
    consumer.close().done().unwrap();
    assert_eq!(
        (
            rig.unacked(),
            rig.server.cluster().consumers("t", "s").len()
        ),
        (0, 0)
    );
    assert!(receiving.join().unwrap() && listening.join().is_ok());

    consumer.close().done().unwrap();
    consumer.nack(&message);
    assert_eq!(consumer.try_recv().unwrap_err().code(), ErrorCode::Closed);
    assert_eq!(
        consumer.seek(Start::Earliest).done().unwrap_err().code(),
        ErrorCode::Closed
    );
}

#[test]
fn handles_may_be_dropped_in_any_order() {
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let rig = Rig::with(0..2);
        let client = rig.client();
        let mut consumer = client
            .subscribe(subscription().topic("t").ack_group_time(PATIENCE))
            .done()
            .unwrap();
        let (acker, first, second) = (consumer.acker(), next(&mut consumer), next(&mut consumer));
        acker.ack(&first);
        let mut handles: [Option<Box<dyn Send>>; 3] = [
            Some(Box::new(client)),
            Some(Box::new(consumer.clone())),
            Some(Box::new(consumer)),
        ];
        order.into_iter().for_each(|index| handles[index] = None);
        rig.server
            .wait_until(|cluster| cluster.connections().is_empty());
        acker.ack(&second);
        assert_eq!(rig.unacked(), 1, "{order:?}");
    }
}

#[test]
fn closing_the_client_closes_its_consumers() {
    let rig = Rig::with(0..0);
    let client = rig.client();
    let consumers = ["a", "b"].map(|name| {
        client
            .subscribe(subscription().name(name).topic("t"))
            .done()
            .unwrap()
    });
    assert_eq!(rig.server.cluster().connections().len(), 1);
    client.close().done().unwrap();
    consumers
        .into_iter()
        .for_each(|mut consumer| assert!(consumer.recv().done().is_none()));
}

#[test]
fn unsubscribing_deletes_the_subscription() {
    let rig = Rig::with(0..1);
    rig.consumer().unsubscribe().done().unwrap();
    assert_eq!(rig.server.cluster().subscriptions("t"), [""; 0]);
}

#[test]
fn a_close_says_when_acks_are_unconfirmed() {
    let rig = Rig::with(0..1);
    let client = connect(rig.config().operation_timeout(MOMENT * 10));
    let mut consumer = client
        .subscribe(subscription().topic("t").subscribe_timeout(PATIENCE))
        .done()
        .unwrap();
    let message = next(&mut consumer);
    rig.server.cluster().stop_broker(0);
    consumer.ack(&message);
    assert_eq!(
        consumer.close().done().unwrap_err().code(),
        ErrorCode::AcksUnconfirmed
    );
}

#[test]
fn a_consumer_that_cannot_be_created_says_why() {
    let rig = Rig::with(0..0);
    let refusal = |subscription: Subscription| {
        let error = rig.client().subscribe(subscription).done().unwrap_err();
        assert!(
            error.is_fatal() && error.class() == ErrorClass::Create,
            "{error:?}"
        );
        error.code()
    };
    let first = rig.consumer();
    assert_eq!(refusal(subscription().topic("t")), ErrorCode::ConsumerBusy);
    assert_eq!(refusal(subscription()), ErrorCode::InvalidConfig);
    assert_eq!(
        refusal(Subscription::reader().topic("missing")),
        ErrorCode::TopicNotFound
    );
    drop(first);
}

#[test]
fn the_broker_sees_a_name_built_from_its_parts() {
    let rig = Rig::with(0..0);
    let _consumer =
        rig.subscribe(subscription().consumer_name(api::consumer_name("shop", "", "bill")));
    let name = rig.server.cluster().consumers("t", "s").remove(0).name;
    assert!(
        name.strip_prefix("shop-bill-")
            .is_some_and(|host| !host.is_empty()),
        "{name}"
    );
}

#[test]
fn the_client_closes_again_and_again_after_a_consumer_of_several_topics_was_dropped() {
    let rig = Rig::with(0..1);
    rig.server.cluster().set_partitions("p", 3);
    let client = rig.client();
    let mut consumer = client
        .subscribe(subscription().topic("t,p").ack_group_time(PATIENCE))
        .done()
        .unwrap();
    let message = next(&mut consumer);
    consumer.ack(&message);
    drop(consumer);
    (0..2).for_each(|_| client.close().done().unwrap());
    assert_eq!(
        (
            rig.unacked(),
            rig.server.cluster().consumers("p", "s").len()
        ),
        (0, 0)
    );
}
