use super::*;

const AT: Position = Position {
    ledger: 1,
    entry: 7,
};

fn falls_due(deliveries: &mut Deliveries, delivery: DeliveryRef) -> bool {
    let due = deliveries.change(delivery, State::Waiting, |it| it.state = State::Due);
    !due.is_empty()
}

fn offer(size: u32) -> Offer<'static> {
    Offer {
        position: AT,
        size,
        broker_count: Some(0),
        ..Offer::default()
    }
}

fn of(serial: u32, members: Members) -> DeliveryRef {
    DeliveryRef {
        position: AT,
        members,
        serial,
    }
}

fn orders(left: Vec<u32>) -> Vec<Vec<u32>> {
    if left.is_empty() {
        return vec![vec![]];
    }
    let starting_with = |first: &u32| {
        let rest = left.iter().copied().filter(|other| other != first);
        let first = *first;
        orders(rest.collect())
            .into_iter()
            .map(move |rest| [vec![first], rest].concat())
    };
    left.iter().flat_map(starting_with).collect()
}

#[test]
fn every_order_of_five_acks_tells_the_broker_exactly_those() {
    for order in orders((0..5).collect()) {
        let mut deliveries = Deliveries::default();
        let (serial, ..) = deliveries.hand_out(offer(5));
        let mut unacked = 0b11111;
        for index in order {
            unacked &= !(1 << index);
            let tell = if unacked == 0 {
                Tell::Whole
            } else {
                Tell::AckSet
            };
            assert_eq!(deliveries.ack(of(serial, Members::one(index))), (1, tell));
            assert_eq!(
                deliveries.ack(of(serial, Members::one(index))),
                (0, Tell::Nothing)
            );
            assert_eq!(
                deliveries.ack_set(AT),
                (unacked != 0).then(|| (5, vec![unacked]))
            );
        }
        assert_eq!(
            (deliveries.unacknowledged(), deliveries.contains(AT)),
            (0, false)
        );
    }
}

#[test]
fn every_order_of_five_acks_takes_exactly_those_out_of_a_run() {
    for order in orders((0..5).collect()) {
        let mut deliveries = Deliveries::default();
        let run = Run::new(AT, 5);
        deliveries.hand_out_run(run);
        let mut left: Vec<Position> = run.positions().collect();
        for position in order.iter().map(|index| Run::new(AT, index + 1).last) {
            assert_eq!(deliveries.ack_run(position.into()), Some(position.into()));
            assert_eq!(deliveries.ack_run(position.into()), None);
            left.retain(|other| *other != position);
            assert_eq!(Vec::from_iter(deliveries.held_entries()), left);
            assert_eq!(deliveries.check_invariants(), Ok(()));
        }
    }
}

#[test]
fn a_nack_takes_only_its_own_entry_out_of_a_run() {
    let mut deliveries = Deliveries::default();
    let run = Run::new(AT.previous(), 3);
    let serial = deliveries.hand_out_run(run);
    assert!(
        deliveries
            .fail(of(serial - 1, Members::one(0)), None)
            .is_empty()
    );
    assert_eq!(deliveries.fail(of(serial, Members::one(0)), None).len(), 1);
    assert_eq!(
        Vec::from_iter(deliveries.held_entries()),
        [run.first, run.last]
    );
    assert_eq!(deliveries.unacknowledged(), 3);
}

#[test]
fn a_copy_brings_back_only_the_member_that_is_due() {
    let mut deliveries = Deliveries::default();
    let (first, ..) = deliveries.hand_out(offer(3));
    deliveries.ack(of(first, Members::one(0)));
    let [(delivery, failed)] = deliveries.fail(of(first, Members::one(1)), Some(2))[..] else {
        panic!("another member has failed");
    };
    assert_eq!(delivery, of(first, Members::one(1)));
    assert_eq!((failed.failures, failed.is_exhausted), (1, false));
    assert!(
        !deliveries.hand_out(offer(3)).1.has_any(),
        "its delay has not ended"
    );
    assert!(falls_due(&mut deliveries, of(first, Members::one(1))));
    let (second, fates, _) = deliveries.hand_out(offer(3));
    assert_eq!(
        fates,
        Fates::Each(vec![Fate::Hide, Fate::Deliver(1), Fate::Hide])
    );
    assert!(
        deliveries
            .fail(of(first, Members::one(1)), Some(2))
            .is_empty()
    );
    assert!(
        deliveries.fail(of(second, Members::one(1)), Some(2))[0]
            .1
            .is_exhausted
    );
}

#[test]
fn no_ack_claims_the_members_that_the_broker_has_left_out() {
    let mut deliveries = Deliveries::default();
    let (serial, fates, tell) = deliveries.hand_out(Offer {
        ack_set: &[0b010],
        ..offer(3)
    });
    assert_eq!(
        fates,
        Fates::Each(vec![Fate::Hide, Fate::Deliver(0), Fate::Hide])
    );
    assert_eq!(tell, Tell::Nothing);
    assert_eq!(
        deliveries.ack(of(serial, Members::one(1))),
        (1, Tell::OwnMembers)
    );
    assert_eq!(deliveries.held_entries().count(), 0);
    let position = offer(3).position;
    assert_eq!(deliveries.ack_set(position), Some((3, vec![0b101])));
}

#[test]
fn a_member_that_was_left_out_returns_with_its_failures() {
    let mut deliveries = Deliveries::default();
    let (serial, ..) = deliveries.hand_out(offer(2));
    let failed = of(serial, Members::one(0));
    deliveries.fail(failed, None);
    falls_due(&mut deliveries, failed);
    let without_it = Offer {
        ack_set: &[0b10],
        ..offer(2)
    };
    assert!(!deliveries.hand_out(without_it).1.has_any());
    assert!(deliveries.hides(AT, &[0b10]) && !deliveries.hides(AT, &[]));
    assert_eq!(
        deliveries.hand_out(offer(2)).1,
        Fates::Each(vec![Fate::Deliver(1), Fate::Hide])
    );
    assert_eq!(deliveries.check_invariants(), Ok(()));
}

#[test]
fn a_member_keeps_its_failures_after_the_rest_of_its_batch_is_acknowledged() {
    let mut deliveries = Deliveries::default();
    let (serial, ..) = deliveries.hand_out(offer(2));
    let failed = of(serial, Members::one(0));
    deliveries.fail(failed, None);
    falls_due(&mut deliveries, failed);
    deliveries.hand_out(Offer {
        ack_set: &[0b10],
        lacks_transactions: true,
        ..offer(2)
    });
    assert_eq!(deliveries.ack(of(serial, Members::one(1))).1, Tell::Whole);
    let replay = Fates::Each(vec![Fate::Deliver(1), Fate::Deliver(0)]);
    assert_eq!(deliveries.hand_out(offer(2)).1, replay);
}

#[test]
fn a_late_ack_settles_a_member_that_was_left_out() {
    let mut deliveries = Deliveries::default();
    let (serial, ..) = deliveries.hand_out(offer(2));
    deliveries.ack(of(serial, Members::one(1)));
    deliveries.recall(AT.into());
    deliveries.hand_out(Offer {
        ack_set: &[0b10],
        ..offer(2)
    });
    deliveries.claim_left_out(AT, Members::one(0));
    let (_, fates, tell) = deliveries.hand_out(offer(2));
    assert_eq!((fates.has_any(), tell), (false, Tell::Whole));
}

#[test]
fn an_ack_set_has_a_bit_for_each_unacknowledged_member() {
    for size in [2, 63, 64, 65, 128, 200] {
        for (start, end) in (1..size).flat_map(|end| [(0, end), (end / 2, end)]) {
            let mut deliveries = Deliveries::default();
            let (serial, ..) = deliveries.hand_out(offer(size));
            deliveries.ack(of(serial, Members { start, end }));
            let mut expected = vec![0; size.div_ceil(64) as usize];
            for index in (0..start).chain(end..size) {
                expected[index as usize / 64] |= 1 << (index % 64);
            }
            assert_eq!(deliveries.ack_set(AT), Some((size, expected)));
        }
    }
}

#[test]
fn only_a_copy_from_a_new_attachment_lowers_the_expected_count_of_the_broker() {
    for (is_detached, kept, failures) in [(false, None, 0), (true, None, 1), (true, Some(AT), 0)] {
        let mut deliveries = Deliveries::default();
        let mut hand_out = |count, detach| {
            deliveries.recall(AT.into());
            deliveries.expect_redelivery(AT);
            if detach {
                deliveries.handle_detached(kept);
            }
            let broker_count = Some(count);
            deliveries
                .hand_out(Offer {
                    broker_count,
                    ..offer(1)
                })
                .1
        };
        hand_out(0, false);
        hand_out(0, is_detached);
        assert_eq!(
            hand_out(2, false),
            Fates::Each(vec![Fate::Deliver(failures)])
        );
    }
}
