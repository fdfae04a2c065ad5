//! What comes back, to whom, and with which count and epoch.

use pulsar_testkit::wire::SubType::{Exclusive, Failover, KeyShared, Shared};
use pulsar_testkit::wire::*;
use pulsar_testkit::{Message, Publication};

use crate::raw::Run;

fn with_epoch(run: &Run, kind: SubType, epoch: u64) -> Subscribe {
    Subscribe {
        consumer_epoch: Some(epoch),
        ..run.request(kind)
    }
}

fn counts_redeliveries(run: &mut Run, kind: SubType) {
    run.singles(3);
    let mut consumer = run.consumer(kind);
    consumer
        .flow(100)
        .hears("0 1 2")
        .redeliver(&[1], None)
        .hears("1#1");
    consumer
        .ack(&[0])
        .redeliver(&[0, 1], None)
        .hears("1#2")
        .redeliver(&[], None)
        .hears("1#3 2#1");
    consumer.stats("permits=93,unacked=2,backlog=2").close();
    run.consumer(kind).flow(100).hears("1 2");
}

scripts! {
    fn shared_counts_until_its_last_consumer_leaves(run) {
        counts_redeliveries(run, Shared);
    }

    fn key_shared_counts_until_its_last_consumer_leaves(run) {
        counts_redeliveries(run, KeyShared);
    }

    fn a_departure_raises_no_count(run) {
        run.singles(2);
        let mut first = run.consumer(Shared);
        first.flow(10).hears("0 1").redeliver(&[1], None).hears("1#1");
        let mut second = run.consumer(Shared);
        second.flow(10).redeliver(&[0], None).hears("");
        first.hears("").close();
        second.hears("0 1#1");
    }

    fn any_consumer_may_ack_an_entry(run) {
        run.singles(2);
        let mut holder = run.consumer(Shared);
        holder.flow(2).hears("0 1");
        run.consumer(Shared).ack_set(AckType::Individual, 0, &[]);
        holder.stats("permits=0,unacked=1,backlog=1");
    }

    fn exclusive_rewinds_under_a_new_epoch(run) {
        run.singles(3);
        let mut consumer = run.consumer_with(with_epoch(run, Exclusive, 4), "ok");
        consumer.flow(100).hears("0@4 1@4 2@4").ack(&[1]).redeliver(&[], Some(5)).hears("0@5 2@5");
        consumer.redeliver(&[], Some(3)).hears("0@5 2@5");
    }

    fn exclusive_ignores_the_ids_of_a_request(run) {
        run.singles(2);
        let mut consumer = run.consumer_with(with_epoch(run, Exclusive, 0), "ok");
        consumer.flow(100).hears("0@0 1@0").redeliver(&[1], Some(1)).hears("0@1 1@1");
    }

    fn shared_messages_carry_no_epoch(run) {
        run.singles(1);
        let mut consumer = run.consumer_with(with_epoch(run, Shared, 4), "ok");
        consumer.flow(100).hears("0").redeliver(&[], Some(5)).hears("0#1");
    }

    fn failover_hands_everything_unacked_to_the_standby(run) {
        run.singles(3);
        let mut active = run.consumer_with(with_epoch(run, Failover, 0), "ok active");
        let request = Subscribe { priority_level: Some(1), ..with_epoch(run, Failover, 0) };
        let mut standby = run.consumer_with(request, "standby ok");
        active.flow(100).hears("0@0 1@0 2@0").ack(&[0]);
        standby.flow(100).redeliver(&[], Some(1)).hears("");
        active.hears("").close();
        standby.hears("active 1@1 2@1");
    }

    fn a_subscription_has_one_type_at_a_time(run) {
        let mut first = run.consumer(Exclusive);
        run.consumer_with(run.request(Exclusive), "ConsumerBusy");
        run.consumer_with(run.request(Shared), "ConsumerBusy");
        first.send(run.request(Exclusive)).hears("ok").close();
        run.consumer(Shared);
    }

    fn a_key_waits_for_its_former_consumer(run) {
        let mut former = run.consumer(KeyShared);
        let publish_keys = |run: &mut Run| {
            (0..4).for_each(|key| run.publish(Publication::single(Message::new("m").key(key.to_string()))));
        };
        publish_keys(run);
        former.flow(4).hears("0 1 2 3");
        let mut newcomer = run.consumer_with(Subscribe { consumer_name: Some("d".into()), ..run.request(KeyShared) }, "ok");
        publish_keys(run);
        newcomer.flow(100).hears("");
        former.close();
        newcomer.hears("0 1 2 3 4 5 6 7");
    }
}
