//! Support code for the cross-crate and live tests.
