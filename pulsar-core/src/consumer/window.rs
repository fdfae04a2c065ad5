//! How many permits each partition grants its broker.
//!
//! Each partition has a signed balance, which is the broker's own count: a grant adds to it and each
//! arrival takes off what the broker charged. Nothing is ever "repaid". A grant simply fills the gap
//! between the partition's share of the window and what is queued or on its way, so an entry that is
//! dropped for any reason makes room by not being queued.
//!
//! A share doubles when its credit ran out, or its grants came in quick succession, and the application
//! then had to wait. The shares together are capped by what the application drains in a tenth of a
//! second or four round trips, and by the memory budget. A fixed window only replaces that cap. Shares
//! shrink by withholding grants.

use std::time::Duration;

use crate::Time;
use crate::ids::Slot;

const FIRST_WINDOW: u64 = 8;
const HORIZON: Duration = Duration::from_millis(100);
const PROMPT: Duration = Duration::from_millis(500);
/// A grant costs a write, a receipt for its acks, and several wake-ups.
const QUICK_SUCCESSION: Duration = Duration::from_millis(50);
/// A window that holds this much does not grow just to spare grants.
const THRIFTY_BYTES: u64 = 3 << 20;
const LARGEST_WINDOW: u64 = 1 << 24;
/// A broker drops non-persistent messages that find no credit, so these cannot start small.
const NON_PERSISTENT_WINDOW: u64 = 10_000;

#[derive(Clone, Debug, Default)]
pub(super) struct Credit {
    pub balance: i64,
    /// Messages received and not yet taken.
    pub queued: u64,
    pub share: u64,
    lossy: bool,
    ran_out: bool,
    had_traffic: bool,
    pub last_grant: Option<Time>,
    /// Whether the time to the next grant will say anything of the pace.
    is_paced: bool,
    /// How long the broker has had credit, up to `credit_since`.
    time_with_credit: Duration,
    credit_since: Option<Time>,
}

#[derive(Debug)]
pub(super) struct Window {
    fixed: Option<u64>,
    budget: u64,
    /// How many messages the application works on at once.
    appetite: u64,
    cap: u64,
    credits: Vec<Credit>,
    partitions: u64,
    total_shares: u64,
    ran_out: Vec<Slot>,
    contended: bool,
    /// A moving average, or 0 before the first arrival.
    bytes_per_message: u64,
    pace: Pace,
}

/// The application's speed while it has messages.
#[derive(Debug, Default)]
struct Pace {
    measured_at: Time,
    last_taken: Option<(Time, u64)>,
    busy: Duration,
    messages: u64,
}

impl Window {
    pub fn new(fixed: Option<u32>, budget: usize) -> Self {
        Self {
            fixed: fixed.map(u64::from),
            budget: budget as u64,
            appetite: 1,
            cap: fixed.map_or(LARGEST_WINDOW, u64::from),
            credits: Vec::new(),
            partitions: 0,
            total_shares: 0,
            ran_out: Vec::new(),
            contended: false,
            bytes_per_message: 0,
            pace: Pace::default(),
        }
    }

    #[inline]
    pub fn credit(&self, slot: Slot) -> &Credit {
        &self.credits[slot.index()]
    }

    /// How many more entries of this many messages the broker has credit for.
    #[inline]
    pub fn entries_ahead(&self, slot: Slot, messages: u64) -> u64 {
        let balance = self.credit(slot).balance.max(0) as u64;
        if messages > 1 { balance / messages } else { balance }
    }

    pub fn add(&mut self, slot: Slot, lossy: bool) {
        self.credits.resize(self.credits.len().max(slot.index() + 1), Credit::default());
        self.credits[slot.index()] = Credit { lossy, ..Credit::default() };
        self.partitions += 1;
    }

    pub fn remove(&mut self, slot: Slot) {
        self.set_share(slot, 0);
        self.partitions -= 1;
    }

    /// Whether shares may have grown.
    pub fn set_appetite(&mut self, messages: usize) -> bool {
        let messages = (messages as u64).clamp(1, LARGEST_WINDOW);
        std::mem::replace(&mut self.appetite, messages) < messages
    }

    /// For a new attachment, or none. With `start_over` the share is as small as at first.
    pub fn reset(&mut self, slot: Slot, now: Time, start_over: bool) {
        let credit = &mut self.credits[slot.index()];
        credit.add_to_balance(-credit.balance, now);
        if start_over {
            self.set_share(slot, 0);
        }
    }

    #[inline]
    pub fn charge(&mut self, slot: Slot, messages: u64, bytes: usize, now: Time) {
        let credit = &mut self.credits[slot.index()];
        credit.add_to_balance(-(messages as i64), now);
        credit.had_traffic = true;
        if credit.balance <= 0 && !std::mem::replace(&mut credit.ran_out, true) {
            self.ran_out.push(slot);
        }
        let size = if messages > 1 { bytes as u64 / messages + 1 } else { bytes as u64 + 1 };
        // Larger messages are believed at once, and smaller ones slowly.
        self.bytes_per_message = size.max((self.bytes_per_message * 15 + size) / 16);
    }

    #[inline]
    pub fn enqueue(&mut self, slot: Slot, messages: u64) {
        self.credits[slot.index()].queued += messages;
    }

    #[inline]
    pub fn dequeue(&mut self, slot: Slot, messages: u64) {
        self.credits[slot.index()].queued -= messages;
    }

    /// The permits to send now, which are added to the balance.
    #[inline]
    pub fn grant(&mut self, slot: Slot, now: Time) -> u64 {
        if self.is_filled(slot) { 0 } else { self.top_up(slot, now, self.credit(slot).expected()) }
    }

    /// Whether the gap is too small for a grant.
    #[inline]
    pub fn is_filled(&self, slot: Slot) -> bool {
        let credit = self.credit(slot);
        credit.share > 0 && credit.expected() + (credit.share / 4).max(1) > credit.share.max(self.appetite)
    }

    fn top_up(&mut self, slot: Slot, now: Time, expected: u64) -> u64 {
        if self.credit(slot).share == 0 {
            self.set_share(slot, self.first_share());
        } else if self.fixed.is_some() && self.credit(slot).ran_out {
            self.grow(slot);
        }
        let credit = self.credit(slot);
        let wanted = match (credit.lossy, self.fixed) {
            (true, None) => NON_PERSISTENT_WINDOW.max(credit.share),
            (_, None) => credit.share.max(self.appetite / self.partitions.max(1)),
            (_, Some(_)) => credit.share,
        };
        let share = wanted.min(self.affordable());
        self.set_share(slot, share);
        if expected + (share / 4).max(1) > share {
            return 0;
        }
        let credit = &mut self.credits[slot.index()];
        let permits = (share - credit.queued) as i64 - credit.balance;
        credit.add_to_balance(permits, now);
        let previous = credit.last_grant.replace(now);
        let is_hurried = std::mem::replace(&mut credit.is_paced, true)
            && previous.is_some_and(|last| now.since(last) < QUICK_SUCCESSION);
        let can_spare =
            self.fixed.is_none() && self.total_shares.saturating_mul(self.bytes_per_message) < THRIFTY_BYTES;
        if is_hurried && can_spare && credit.had_traffic && !std::mem::replace(&mut credit.ran_out, true) {
            self.ran_out.push(slot);
        }
        permits as u64
    }

    /// Counts permits that the share did not call for, or that the broker turns out not to have.
    pub fn adjust(&mut self, slot: Slot, permits: i64, now: Time) {
        self.credits[slot.index()].add_to_balance(permits, now);
    }

    /// The application has come back for more, or for the first time.
    #[inline]
    pub fn handle_poll(&mut self, now: Time, round_trip: Duration) {
        if let Some((taken_at, messages)) = self.pace.last_taken.take() {
            self.pace.busy += now.since(taken_at);
            self.pace.messages += messages;
        }
        if self.pace.messages > 0 && now.since(self.pace.measured_at) >= HORIZON {
            self.rebalance(now, round_trip);
        }
    }

    #[inline]
    pub fn handle_taken(&mut self, messages: u64, now: Time) {
        self.pace.last_taken = Some((now, messages));
    }

    /// The application found nothing. Returns a partition whose share may have grown, until there is none.
    pub fn handle_wait(&mut self) -> Option<Slot> {
        let slot = self.ran_out.pop()?;
        if self.credit(slot).ran_out && self.credit(slot).share > 0 {
            self.grow(slot);
        }
        self.credits[slot.index()].ran_out = false;
        Some(slot)
    }

    fn grow(&mut self, slot: Slot) {
        self.credits[slot.index()].is_paced = false;
        let share = self.credit(slot).share;
        let room = self.cap.min(self.affordable()).saturating_sub(self.total_shares);
        self.contended |= room < share;
        self.set_share(slot, share + share.min(room));
    }

    fn rebalance(&mut self, now: Time, round_trip: Duration) {
        let Pace { busy, messages, .. } =
            std::mem::replace(&mut self.pace, Pace { measured_at: now, ..Pace::default() });
        let drained = u128::from(messages) * HORIZON.max(round_trip * 4).as_nanos() / busy.as_nanos().max(1);
        self.cap = self.fixed.unwrap_or((drained.min(LARGEST_WINDOW.into()) as u64).max(self.appetite));
        let (cap, total) = (self.cap.min(self.affordable()), self.total_shares);
        let contended = std::mem::take(&mut self.contended) && self.partitions > 1;
        if total <= cap && !contended {
            return;
        }
        let fair = (cap / self.partitions.max(1)).max(1);
        for slot in (0..self.credits.len() as u32).map(Slot) {
            let credit = &mut self.credits[slot.index()];
            let had_traffic = std::mem::take(&mut credit.had_traffic);
            // A fixed window is a promise, and credit that is out cannot be taken back.
            let promised = if self.fixed.is_some() { credit.expected() } else { 0 };
            let share = credit.share;
            let shrunk = match had_traffic {
                _ if total > cap => (u128::from(share) * u128::from(cap) / u128::from(total)) as u64,
                true => (share - share / 4).max(fair),
                false => share / 2,
            };
            self.set_share(slot, shrunk.max(promised).max(1).min(share));
        }
    }

    fn first_share(&self) -> u64 {
        let window = match self.fixed {
            // The other half goes to the partitions that turn out to be busy.
            Some(size) if self.partitions > 1 => size / 2,
            Some(size) => size,
            None => FIRST_WINDOW.max(self.appetite),
        };
        (window / self.partitions.max(1)).max(1)
    }

    fn affordable(&self) -> u64 {
        self.budget.checked_div(self.bytes_per_message).unwrap_or(LARGEST_WINDOW).max(1)
    }

    fn set_share(&mut self, slot: Slot, share: u64) {
        let credit = &mut self.credits[slot.index()];
        if !credit.lossy {
            self.total_shares = self.total_shares - credit.share + share;
        }
        credit.share = share;
    }
}

impl Credit {
    /// Messages that are queued or may be on their way.
    #[inline]
    fn expected(&self) -> u64 {
        self.queued + self.balance.max(0) as u64
    }

    /// A clock that runs only while the broker may send. When it stands, any wait is our doing.
    pub fn broker_time(&self, now: Time) -> Duration {
        self.time_with_credit + self.credit_since.map_or(Duration::ZERO, |since| now.since(since))
    }

    #[inline]
    fn add_to_balance(&mut self, permits: i64, now: Time) {
        self.balance = self.balance.saturating_add(permits);
        if (self.balance > 0) != self.credit_since.is_some() {
            // Credit that is spent at once shows a backlog, and the time it took was mostly our round trip.
            // Some of it counts, so that a clock in a loop of redeliveries does not stand for ever.
            let period = self.credit_since.map_or(Duration::ZERO, |since| now.since(since));
            self.time_with_credit += if permits < 0 && period < PROMPT { period / 4 } else { period };
            self.credit_since = (self.balance > 0).then_some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Slot = Slot(0);

    fn window(fixed: Option<u32>, partitions: u32) -> Window {
        let mut window = Window::new(fixed, 1 << 20);
        (0..partitions).for_each(|slot| window.add(Slot(slot), false));
        window
    }

    /// The broker spends all credit on `FIRST`, and the application takes each message in `work` and then waits.
    fn drain(window: &mut Window, rounds: usize, size: usize, work: Duration) {
        let mut now = Time::default();
        for _ in 0..rounds {
            window.grant(FIRST, now);
            let sent = window.credit(FIRST).balance as u64;
            window.charge(FIRST, sent, size * sent as usize, now);
            window.handle_taken(sent, now);
            now = now + work * sent as u32 + Duration::from_micros(1);
            window.handle_poll(now, Duration::ZERO);
            while window.handle_wait().is_some() {}
        }
    }

    #[test]
    fn a_batch_larger_than_the_credit_is_a_debt_that_the_next_grant_covers() {
        let (mut window, now) = (window(Some(1000), 1), Time::default());
        assert_eq!(window.grant(FIRST, now), 1000);
        window.charge(FIRST, 1024, 1024, now);
        window.enqueue(FIRST, 1024);
        assert_eq!((window.credit(FIRST).balance, window.grant(FIRST, now)), (-24, 0));
        window.dequeue(FIRST, 1024);
        assert_eq!((window.grant(FIRST, now), window.credit(FIRST).balance), (1024, 1000));
    }

    #[test]
    fn the_window_follows_the_application_and_the_budget() {
        let share = |size, work| {
            let mut window = window(None, 1);
            drain(&mut window, 40, size, work);
            window.credit(FIRST).share
        };
        assert_eq!(share(100, Duration::from_secs(1)), 1);
        assert!((90..=100).contains(&share(100, Duration::from_millis(1))));
        assert_eq!(share(1023, Duration::ZERO), 1024);
    }

    #[test]
    fn a_fast_stream_grows_it_to_spare_grants_although_credit_never_runs_out() {
        let share = |interval: Duration| {
            let (mut window, mut now) = (Window::new(None, 1 << 30), Time::default());
            window.add(FIRST, false);
            for _ in 0..50_000 {
                window.grant(FIRST, now);
                now = now + interval;
                window.charge(FIRST, 1, 1023, now);
                while window.handle_wait().is_some() {}
            }
            window.credit(FIRST).share
        };
        assert_eq!([40, 1000, 100_000].map(|micros| share(Duration::from_micros(micros))), [4096, 256, 8]);
    }

    #[test]
    fn an_idle_topic_does_not_grow_it() {
        let (mut window, now) = (window(None, 1), Time::default());
        assert_eq!(window.grant(FIRST, now), 8);
        assert_eq!((window.handle_wait(), window.grant(FIRST, now)), (None, 0));
    }

    #[test]
    fn a_fixed_window_goes_to_the_busy_partition_and_is_never_exceeded() {
        let mut window = window(Some(100), 5);
        (0..5).for_each(|slot| assert_eq!(window.grant(Slot(slot), Time::default()), 10));
        drain(&mut window, 20, 1, Duration::from_millis(10));
        window.grant(FIRST, Time::default());
        assert_eq!(window.credit(FIRST).balance, 60);
    }
}
