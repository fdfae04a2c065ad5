//! Notices that a connection is working off a backlog, whose bytes may then gather before they are read.
//!
//! A broker sends small entries in dribbles, and waking up for each costs several times what they do.
//! Only entries that are already late are made to wait, and only while the broker has credit to go on.

use std::time::Duration;

use pulsar_proto::view::{Deliver, EntryLayout};

use crate::Time;

/// How many bytes on a socket end the wait of [`Engine::gather_until`](crate::Engine::gather_until). It suits
/// the socket option `SO_RCVLOWAT`.
pub const GATHERED_BYTES: usize = 512 << 10;
const LATE_MILLIS: u64 = 1000;
/// Live traffic on a connection keeps it prompt for this long.
const AFTER_LIVE: Duration = Duration::from_secs(1);
/// Waiting for larger entries would not spare even every other wake-up.
const LARGEST_GATHERED: usize = GATHERED_BYTES / 2;
/// A stream that brings less than this in two delays gains nothing.
const WORTH_A_READ: usize = 64 << 10;

/// What an entry says of those that will follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    /// Someone may be waiting for it.
    Live,
    /// It is late, but waiting would not pay, or would leave the broker without credit.
    Backlog,
    Gatherable,
}

impl Traffic {
    /// `credit` is how many more entries like it the broker may send.
    #[inline]
    pub fn of(
        deliver: &Deliver,
        layout: &EntryLayout,
        size: usize,
        credit: u64,
        now: Time,
    ) -> Self {
        let metadata = &layout.metadata;
        let stored_at = layout.broker_timestamp.unwrap_or(metadata.publish_time);
        let is_timed = deliver.redelivery_count > 0 || metadata.deliver_at_time.is_some();
        if is_timed || now.epoch_millis().saturating_sub(stored_at) < LATE_MILLIS {
            Self::Live
        } else if size > LARGEST_GATHERED
            || credit.saturating_mul(size as u64) < 2 * GATHERED_BYTES as u64
        {
            Self::Backlog
        } else {
            Self::Gatherable
        }
    }
}

/// The entries of one read.
#[derive(Debug, Default)]
pub(crate) struct Arrivals {
    last: Option<Traffic>,
    any_live: bool,
}

impl Arrivals {
    #[inline]
    pub fn add(&mut self, traffic: Traffic) {
        self.last = Some(traffic);
        self.any_live |= traffic == Traffic::Live;
    }
}

#[derive(Debug, Default)]
pub(super) struct CatchUp {
    prompt_until: Time,
    period_start: Time,
    period_bytes: usize,
    gather_until: Option<Time>,
}

impl CatchUp {
    pub fn handle_read(&mut self, bytes: usize, arrivals: &Arrivals, delay: Duration, now: Time) {
        if now.since(self.period_start) > delay.saturating_mul(2) {
            self.period_start = now;
            self.period_bytes = 0;
        }
        self.period_bytes = self.period_bytes.saturating_add(bytes);
        let Some(last) = arrivals.last else { return };
        if arrivals.any_live {
            self.prompt_until = now + AFTER_LIVE;
        }
        let pays = self.period_bytes >= WORTH_A_READ && now.has_reached(self.prompt_until);
        self.gather_until = (pays && last == Traffic::Gatherable).then(|| now + delay);
    }

    pub fn gather_until(&self, now: Time) -> Option<Time> {
        self.gather_until.filter(|until| !now.has_reached(*until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_millis(25);

    fn at(millis: u64) -> Time {
        Time::default() + Duration::from_millis(millis)
    }

    fn read(
        catch_up: &mut CatchUp,
        millis: u64,
        bytes: usize,
        entries: &[Traffic],
    ) -> Option<Time> {
        let mut arrivals = Arrivals::default();
        entries.iter().for_each(|traffic| arrivals.add(*traffic));
        catch_up.handle_read(bytes, &arrivals, DELAY, at(millis));
        catch_up.gather_until(at(millis))
    }

    #[test]
    fn only_a_late_small_first_delivery_with_credit_behind_it_may_wait() {
        let judge = |age: u64, redelivery_count, size, credit| {
            let layout = EntryLayout {
                broker_timestamp: Some(5000 - age),
                ..Default::default()
            };
            Traffic::of(
                &Deliver {
                    redelivery_count,
                    ..Default::default()
                },
                &layout,
                size,
                credit,
                at(5000),
            )
        };
        assert_eq!(
            [judge(1000, 0, 1024, 1024), judge(1000, 0, 256 << 10, 4)],
            [Traffic::Gatherable; 2]
        );
        assert_eq!(
            [judge(999, 0, 1024, 1024), judge(1000, 1, 1024, 1024)],
            [Traffic::Live; 2]
        );
        assert_eq!(
            [judge(1000, 0, 1024, 1023), judge(1000, 0, 1 << 20, 1024)],
            [Traffic::Backlog; 2]
        );
    }

    #[test]
    fn a_trickle_never_waits_and_a_stream_does_until_it_stops() {
        let catch_up = &mut CatchUp::default();
        assert!(
            (0..1000).all(|millis| read(catch_up, millis, 1024, &[Traffic::Gatherable]).is_none())
        );
        assert_eq!(
            read(catch_up, 1000, 100_000, &[Traffic::Gatherable]),
            Some(at(1025))
        );
        assert_eq!(read(catch_up, 1010, 20, &[]), Some(at(1025)));
        assert_eq!(catch_up.gather_until(at(1025)), None);
    }

    #[test]
    fn one_live_entry_keeps_the_connection_prompt_for_a_second() {
        let catch_up = &mut CatchUp::default();
        assert_eq!(
            read(catch_up, 0, 100_000, &[Traffic::Live, Traffic::Gatherable]),
            None
        );
        assert_eq!(read(catch_up, 999, 100_000, &[Traffic::Gatherable]), None);
        assert_eq!(
            read(catch_up, 1000, 100_000, &[Traffic::Gatherable]),
            Some(at(1025))
        );
        assert_eq!(
            read(
                catch_up,
                1001,
                100_000,
                &[Traffic::Gatherable, Traffic::Backlog]
            ),
            None
        );
    }
}
