//! Notices that a connection is working off a backlog, whose bytes may then gather before they are read.
//!
//! A broker sends small entries in dribbles, and waking up for each costs several times what they do.
//! Entries are made to wait only while the broker has stored more behind them, and has credit for those.
//! No clock but our own has a say in that.

use std::time::Duration;

use crate::Time;
use crate::ids::LinkId;

/// How many bytes on a socket end the wait of [`Engine::gather_until`](crate::Engine::gather_until). It suits
/// the socket option `SO_RCVLOWAT`.
pub const GATHERED_BYTES: usize = 512 << 10;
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
    /// `stored` is how many entries are known to lie behind this one, and `credit` how many the broker may send.
    #[inline]
    pub fn of(entry_size: usize, stored: u64, credit: u64) -> Self {
        let ahead = stored.min(credit).saturating_mul(entry_size as u64);
        if stored == 0 {
            Self::Live
        } else if entry_size > LARGEST_GATHERED || ahead < 2 * GATHERED_BYTES as u64 {
            Self::Backlog
        } else {
            Self::Gatherable
        }
    }
}

/// Which attachments have had live traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Live {
    #[default]
    None,
    One(LinkId),
    Several,
}

impl Live {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

/// The entries of one read.
#[derive(Debug, Default)]
pub(crate) struct Arrivals {
    last: Option<(LinkId, Traffic)>,
    live: Live,
}

impl Arrivals {
    #[inline]
    pub fn add(&mut self, link: LinkId, traffic: Traffic) {
        self.last = Some((link, traffic));
        if traffic == Traffic::Live {
            self.live = self.live.and(Live::One(link));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct CatchUp {
    live: Live,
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
        let Some((link, last)) = arrivals.last else {
            return;
        };
        if now.has_reached(self.prompt_until) {
            self.live = Live::None;
        }
        if arrivals.live != Live::None {
            self.live = self.live.and(arrivals.live);
            self.prompt_until = now + AFTER_LIVE;
        }
        // Every backlog counts as live until the broker has said what it stores.
        if last == Traffic::Gatherable && self.live == Live::One(link) {
            self.live = Live::None;
        }
        let pays = self.period_bytes >= WORTH_A_READ && self.live == Live::None;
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
        for (link, traffic) in (0..).zip(entries) {
            arrivals.add(LinkId(link), *traffic);
        }
        catch_up.handle_read(bytes, &arrivals, DELAY, at(millis));
        catch_up.gather_until(at(millis))
    }

    #[test]
    fn only_a_small_entry_with_a_megabyte_stored_and_granted_behind_it_may_wait() {
        assert_eq!(Traffic::of(1024, 1024, 1024), Traffic::Gatherable);
        assert_eq!(Traffic::of(256 << 10, 4, 4), Traffic::Gatherable);
        assert_eq!(Traffic::of(1024, 0, 1024), Traffic::Live);
        assert_eq!(Traffic::of(1024, 1023, 1024), Traffic::Backlog);
        assert_eq!(Traffic::of(1024, 1024, 1023), Traffic::Backlog);
        assert_eq!(Traffic::of(1 << 20, 1024, 1024), Traffic::Backlog);
    }

    #[test]
    fn what_only_seemed_live_does_not_keep_the_connection_prompt() {
        let catch_up = &mut CatchUp::default();
        assert_eq!(read(catch_up, 0, 100_000, &[Traffic::Live]), None);
        assert_eq!(
            read(catch_up, 1, 100_000, &[Traffic::Gatherable]),
            Some(at(26))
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
        let of_another = [Traffic::Backlog, Traffic::Gatherable];
        assert_eq!(read(catch_up, 999, 100_000, &of_another), None);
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
