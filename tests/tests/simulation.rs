//! A quick, fixed set of the simulation's seeds. The `simulate` example runs many.

use pulsar_tests::sim::{self, Summary};

fn passing(seeds: std::ops::Range<u64>) -> Summary {
    sim::run(seeds, false, |failure| panic!("{failure}"))
}

#[test]
fn the_promises_hold_while_features_and_faults_take_effect() {
    let effects = passing(0..500).effects;
    // There are 72, and a change to the engine may move the rarest out of these seeds.
    assert!(effects.len() >= 72 - 3, "only these took effect: {effects:#?}");
}

#[test]
fn a_seed_replays() {
    assert_eq!(passing(500..520), passing(500..520));
}

#[test]
fn seeds_that_reach_rare_paths_pass() {
    let old_brokers = [1291, 3246, 5622, 9137, 11341];
    let (shed_after_a_seek, chunks_expiring_at_the_end) = (27181, 34466);
    let (close_never_answered, copies_in_the_spared_lane) = (105483, 120580);
    let (lanes_shed_while_a_schema_is_late, slow_return_after_many_refetches) = (58929, 352546);
    let others = [
        shed_after_a_seek,
        chunks_expiring_at_the_end,
        close_never_answered,
        copies_in_the_spared_lane,
        lanes_shed_while_a_schema_is_late,
        slow_return_after_many_refetches,
    ];
    for seed in old_brokers.into_iter().chain(others) {
        passing(seed..seed + 1);
    }
}
