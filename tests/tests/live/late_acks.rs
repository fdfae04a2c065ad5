//! Messages that two consumers have had, of which each acknowledges a part.

use std::time::{Duration, SystemTime};

use pulsar_io_mio::{Client as Ours, Consumer, ErrorCode, Subscription, SubscriptionType};
use pulsar_tests::live::{Broker, Client, Cluster, JavaConsumer, eventually, topic};
use serde_json::json;

use crate::support::{
    from_earliest, next, number, subscribe, take, throttled_topic, write_numbers,
};

fn is_at_end(consumer: &mut Consumer) -> bool {
    match consumer.try_recv() {
        Ok(None) => false,
        Err(error) if error.code() == ErrorCode::EndOfStream => true,
        other => panic!("it gave {other:?}"),
    }
}

#[test]
fn without_transactions_the_rest_of_a_batch_finishes_it_although_the_topic_has_moved() {
    let cluster = Cluster::take_turn();
    let broker = cluster.service();
    let topic = format!("persistent://{}/topic", cluster.namespace("rest"));
    write_numbers(Client::Java, broker, &topic, 4, 4);
    let java = JavaConsumer::subscribe(broker, &[&topic], json!({"subscription": "s"}));
    java.receive(2, true);
    drop(java);
    let mut consumer = subscribe(broker, from_earliest(SubscriptionType::Shared, &topic));
    let held = [(); 2].map(|()| next(&mut consumer));
    assert_eq!(held.each_ref().map(number), [2, 3]);
    consumer.pause();
    broker.admin().unload(&topic);
    eventually("the permits", vec![0], || {
        broker.admin().permits(&topic, "s")
    });
    consumer.ack_all(&held);
    broker.admin().await_backlog(&topic, "s", 0);
}

#[test]
fn a_member_in_an_open_transaction_outlasts_the_acks_of_its_batch() {
    let (broker, topic) = (Broker::full(), topic("pending"));
    write_numbers(Client::Java, broker, &topic, 4, 4);
    let client = Ours::connect(broker.url()).unwrap();
    let subscription = from_earliest(SubscriptionType::Shared, &topic);
    let mut first = client.subscribe(subscription.clone()).unwrap();
    let transaction = client.transaction().unwrap();
    transaction.ack(&next(&mut first)).unwrap();
    let unacked = || broker.admin().stats(&topic)["subscriptions"]["s"]["unackedMessages"].clone();
    eventually("the unacknowledged messages", json!(3), unacked);
    // The broker counts an ack before it has stored it. It stores them in order, and a commit waits for its own.
    let later = client.transaction().unwrap();
    later.ack(&next(&mut first)).unwrap();
    later.commit().unwrap();
    first.close().unwrap();

    let mut second = subscribe(broker, subscription);
    assert_eq!(take(&mut second, 2), [2, 3]);
    second.confirm_acks().unwrap();
    second.close().unwrap();
    transaction.abort().unwrap();
    let java = JavaConsumer::subscribe(broker, &[&topic], json!({"subscription": "s"}));
    assert_eq!(java.receive(1, true)[0].line["value"], "0");
}

#[test]
fn a_former_consumers_acks_do_not_end_a_throttled_one() {
    let broker = Broker::full();
    let topic = throttled_topic(broker, 1, -1);
    write_numbers(Client::Java, broker, &topic, 8, 1);
    let subscription = from_earliest(SubscriptionType::Failover, &topic);
    let mut former = subscribe(broker, subscription.clone().priority(1).consumer_name("b"));
    let formers = [(); 4].map(|()| next(&mut former));
    let mut active = subscribe(broker, subscription.consumer_name("a").stop_at_end(true));
    let held = [(); 5].map(|()| next(&mut active));
    assert_eq!(held.each_ref().map(number), [0, 1, 2, 3, 4]);
    former.ack_all(&formers[1..]);
    former.confirm_acks().unwrap();
    let rest = Vec::from_iter(active.iter().map(|message| number(&message.unwrap())));
    assert_eq!(rest, [5, 6, 7]);
}

/// Only the count of the backlog can show the end here, and the two brokers count such a batch differently.
#[test]
fn a_shared_consumer_ends_while_it_holds_part_of_a_batch() {
    for broker in [Broker::full(), Broker::as_shipped()] {
        let topic = topic("part");
        write_numbers(Client::Java, broker, &topic, 4, 4);
        let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
        let due = tomorrow.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        let delayed = json!({"value": "4", "deliver_at_time": due.as_millis() as u64});
        Client::Java.produce(broker, &topic, json!({"messages": [delayed]}));
        let mut reader = subscribe(broker, Subscription::reader().topic(&topic));
        let [.., last] = [(); 5].map(|()| next(&mut reader).id());

        let subscription = from_earliest(SubscriptionType::Shared, &topic);
        let mut consumer = subscribe(broker, subscription.stop_at_end(true));
        let members = [(); 4].map(|()| next(&mut consumer));
        consumer.ack_all(&members[..2]);
        consumer.confirm_acks().unwrap();
        assert!(!is_at_end(&mut consumer));
        consumer.ack_by_id(&topic, &[last]).unwrap();
        eventually("the end", true, || is_at_end(&mut consumer));
    }
}
