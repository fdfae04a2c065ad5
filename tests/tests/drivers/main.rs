//! One suite of behaviour tests, compiled once for each driver, against the model broker.
//!
//! The suite is blocking code. Each driver's module gives it `api`, `Wait::done` for the calls that are
//! async under tokio, and `handler` for a job that blocks.

#![allow(
    clippy::duplicate_mod,
    reason = "that is how the suite is written once"
)]

mod blocking;
mod on_tokio;
