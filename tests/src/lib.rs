//! Support code for the cross-crate and live tests.

pub mod fixtures;
#[cfg(feature = "live")]
pub mod live;
pub mod pair;
pub mod sim;
