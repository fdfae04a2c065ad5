//! What keeps a subscription from sending although it has entries and permits.

/// A limit on what each subscription sends in a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DispatchRate {
    /// Messages, each member of a batch counting as one.
    Messages(u64),
    /// Bytes of stored entries.
    Bytes(u64),
}

/// The cluster's part, in wall time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hindrances {
    pub rate: Option<DispatchRate>,
    pub storage_back_at: u64,
}

/// A subscription's part. As on Pulsar, a read is charged after it is sent, so one large read is followed by a
/// silence that lasts until the debt is paid.
#[derive(Debug, Default)]
pub(crate) struct Throttle {
    paid_at: u64,
    /// When a read that was refused is worth trying again.
    pub retry_at: Option<u64>,
}

impl Throttle {
    pub fn allows_read(&mut self, hindrances: Hindrances, wall_millis: u64) -> bool {
        let paid_at = if hindrances.rate.is_some() {
            self.paid_at
        } else {
            0
        };
        let allowed_at = paid_at.max(hindrances.storage_back_at);
        self.retry_at = Some(allowed_at).filter(|at| *at > wall_millis);
        self.retry_at.is_none()
    }

    pub fn charge(
        &mut self,
        hindrances: Hindrances,
        messages: u32,
        bytes: usize,
        wall_millis: u64,
    ) {
        let (spent, per_second) = match hindrances.rate {
            Some(DispatchRate::Messages(rate)) => (u64::from(messages), rate),
            Some(DispatchRate::Bytes(rate)) => (bytes as u64, rate),
            None => return,
        };
        self.paid_at = self.paid_at.max(wall_millis) + (spent * 1000).div_ceil(per_second.max(1));
    }
}
