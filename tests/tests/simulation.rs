//! A quick, fixed set of the simulation's seeds. The `simulate` example runs many.

use std::collections::BTreeSet;

use pulsar_tests::sim::{self, Summary};

fn passing(seeds: std::ops::Range<u64>) -> Summary {
    sim::run(seeds, false, |failure| panic!("{failure}"))
}

#[test]
fn the_promises_hold_while_features_and_faults_take_effect() {
    let effects = passing(0..500).effects;
    let seen: BTreeSet<&str> = effects.into_keys().collect();
    let expected: BTreeSet<&str> = include_str!("simulation-effects.txt").lines().collect();
    let missing = Vec::from_iter(expected.difference(&seen));
    let unlisted = Vec::from_iter(seen.difference(&expected));
    assert!(missing.is_empty(), "these never took effect: {missing:#?}");
    assert!(
        unlisted.is_empty(),
        "simulation-effects.txt lacks these: {unlisted:#?}"
    );
}

#[test]
fn a_seed_replays() {
    assert_eq!(passing(500..520), passing(500..520));
}
