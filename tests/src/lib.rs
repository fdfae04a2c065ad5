//! Support code for the cross-crate and live tests.

pub mod fixtures;
#[cfg(feature = "live")]
pub mod live;
pub mod pair;
pub mod sim;

/// The manual's Rust snippets are compiled as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/consuming.md")]
    struct Consuming;
}
