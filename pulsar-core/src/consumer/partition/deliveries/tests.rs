use super::*;

const AT: Position = Position {
    ledger: 1,
    entry: 7,
};

fn offer(size: u32) -> Offer<'static> {
    Offer {
        position: AT,
        size,
        chunks: &[],
        ack_set: &[],
        broker_count: 0,
        first_wanted: 0,
    }
}

/// The ack sets of the next command; an empty one stands for the whole entry.
fn flush(deliveries: &mut Deliveries, acks: &mut Acks) -> Vec<Vec<i64>> {
    let Some(group) = acks.take_unsent() else {
        return Vec::new();
    };
    let Some((whole, rest)) = group.command(0, |at| deliveries.take_ack_set(at)) else {
        return Vec::new();
    };
    whole
        .iter()
        .map(|_| Vec::new())
        .chain(rest.message_id.into_iter().map(|id| id.ack_set))
        .collect()
}

fn orders(left: Vec<u32>) -> Vec<Vec<u32>> {
    let starting_with = |first: u32| {
        let rest = left
            .iter()
            .copied()
            .filter(|other| *other != first)
            .collect();
        orders(rest)
            .into_iter()
            .map(move |rest| [vec![first], rest].concat())
    };
    if left.is_empty() {
        vec![vec![]]
    } else {
        left.iter().copied().flat_map(starting_with).collect()
    }
}

#[test]
fn every_order_of_five_acks_tells_the_broker_exactly_those() {
    for order in orders((0..5).collect()) {
        let (mut deliveries, mut acks) = (Deliveries::new(None, true), Acks::default());
        let (serial, _) = deliveries.hand_out(&offer(5), &mut acks).unwrap();
        let mut unacked = 0b11111;
        for index in order {
            assert_eq!(
                deliveries.ack(AT, Members::one(index), serial, &mut acks),
                1
            );
            assert_eq!(
                deliveries.ack(AT, Members::one(index), serial, &mut acks),
                0
            );
            unacked &= !(1 << index);
            assert_eq!(
                flush(&mut deliveries, &mut acks),
                [if unacked == 0 { vec![] } else { vec![unacked] }]
            );
        }
        assert_eq!(
            (deliveries.unacknowledged(), deliveries.contains(AT)),
            (0, false)
        );
    }
}

#[test]
fn a_copy_brings_back_only_the_member_that_is_due() {
    let (mut deliveries, mut acks) = (Deliveries::new(Some(2), false), Acks::default());
    let (first, _) = deliveries.hand_out(&offer(3), &mut acks).unwrap();
    deliveries.ack(AT, Members::one(0), first, &mut acks);
    assert_eq!(
        deliveries.fail(AT, Members::one(1), first),
        [FailedMember {
            index: 1,
            failures: 1,
            exhausted: false
        }]
    );
    assert_eq!(
        deliveries.hand_out(&offer(3), &mut acks),
        None,
        "its delay has not ended"
    );
    assert!(deliveries.shift(AT, Members::one(1), first, State::Waiting, State::Due));
    let (second, fates) = deliveries.hand_out(&offer(3), &mut acks).unwrap();
    assert_eq!(
        fates,
        Fates::Each(vec![Fate::Hide, Fate::Deliver(1), Fate::Hide])
    );
    assert_eq!(
        deliveries.fail(AT, Members::one(1), first),
        [],
        "that delivery has failed already"
    );
    assert!(deliveries.fail(AT, Members::one(1), second)[0].exhausted);
}

#[test]
fn members_that_the_broker_has_as_acked_count_towards_the_whole() {
    let (mut deliveries, mut acks) = (Deliveries::new(None, true), Acks::default());
    let (serial, fates) = deliveries
        .hand_out(
            &Offer {
                ack_set: &[0b010],
                ..offer(3)
            },
            &mut acks,
        )
        .unwrap();
    assert_eq!(
        fates,
        Fates::Each(vec![Fate::Hide, Fate::Deliver(0), Fate::Hide])
    );
    deliveries.ack(AT, Members::one(1), serial, &mut acks);
    assert_eq!(flush(&mut deliveries, &mut acks), [vec![]]);
}

#[test]
fn a_cumulative_ack_frees_everything_below_it_but_damage() {
    let (mut deliveries, mut acks) = (Deliveries::new(None, true), Acks::default());
    let at = |entry| Position { ledger: 1, entry };
    let serials = [0, 1, 2].map(|entry| {
        deliveries
            .hand_out(
                &Offer {
                    position: at(entry),
                    ..offer(2)
                },
                &mut acks,
            )
            .unwrap()
            .0
    });
    deliveries.mark_damaged(at(1), serials[1]);
    assert_eq!(
        deliveries.ack_through(at(2), Members::one(1), 1, false, &mut acks),
        (4, Some(at(1)))
    );
    assert_eq!(
        [0, 1, 2].map(|entry| acks.covers(at(entry))),
        [true, false, true]
    );
    assert_eq!(deliveries.unacknowledged(), 1);
}

#[test]
fn given_back_entries_are_listed_only_until_they_are_settled_and_up_to_a_limit() {
    for (is_settled, listed) in [(true, 1), (false, MAX_GIVEN_BACK)] {
        let (mut deliveries, mut acks) = (Deliveries::new(None, false), Acks::default());
        for entry in 0..=MAX_GIVEN_BACK as i64 {
            let position = Position { ledger: 1, entry };
            let (serial, _) = deliveries
                .hand_out(
                    &Offer {
                        position,
                        ..offer(1)
                    },
                    &mut acks,
                )
                .unwrap();
            deliveries.fail(position, Members::ALL, serial);
            assert!(deliveries.shift(position, Members::ALL, serial, State::Waiting, State::Due));
            deliveries.give_back(position, &mut Vec::new());
            if is_settled {
                deliveries.ack(position, Members::ALL, serial, &mut acks);
            }
        }
        assert_eq!(deliveries.given_back.len(), listed);
        assert!(!deliveries.entries.contains_key(&Position {
            ledger: 1,
            entry: 0
        }));
    }
}

#[test]
fn an_ack_set_has_a_bit_for_each_unacknowledged_member_in_either_form_of_the_state() {
    let sizes = [2, 63, 64, 65, 128, 200];
    for (size, start, end) in sizes
        .into_iter()
        .flat_map(|size| (1..size).flat_map(move |end| [(size, 0, end), (size, end / 2, end)]))
    {
        let (mut deliveries, mut acks) = (Deliveries::new(None, true), Acks::default());
        let offer = offer(size);
        let (serial, _) = deliveries.hand_out(&offer, &mut acks).unwrap();
        deliveries.ack(offer.position, Members { start, end }, serial, &mut acks);
        let mut expected = vec![0; size.div_ceil(64) as usize];
        (0..start)
            .chain(end..size)
            .for_each(|index| expected[index as usize / 64] |= 1 << (index % 64));
        assert_eq!(
            deliveries.take_ack_set(offer.position),
            Some((size, expected))
        );
    }
}

#[test]
fn only_a_new_attachment_lowers_the_expected_count_of_the_broker() {
    for (is_detached, failures) in [(false, 0), (true, 1)] {
        let (mut deliveries, mut acks) = (Deliveries::new(None, true), Acks::default());
        let mut hand_out = |broker_count, detach| {
            deliveries
                .recall_all()
                .into_iter()
                .for_each(|at| deliveries.give_back(at, &mut Vec::new()));
            if detach {
                deliveries.handle_detached();
            }
            deliveries
                .hand_out(
                    &Offer {
                        broker_count,
                        ..offer(1)
                    },
                    &mut acks,
                )
                .unwrap()
                .1
        };
        hand_out(0, false);
        hand_out(0, is_detached);
        assert!(
            matches!(hand_out(2, false), Fates::Each(fates) if fates[..] == [Fate::Deliver(failures)])
        );
    }
}
