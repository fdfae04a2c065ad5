//! How a partition asks its broker for entries again: by a rewind on Exclusive and Failover, and otherwise by id.

mod by_id;
mod rewind;
mod takeover;

pub(super) use self::by_id::ById;
pub(super) use self::rewind::Rewind;
pub(super) use self::takeover::Takeover;
