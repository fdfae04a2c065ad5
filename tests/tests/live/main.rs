//! Tests against a real Apache Pulsar, in one binary so that they share its brokers. Run `scripts/live-tests`.

mod acks;
mod errors;
mod fields;
mod read;
mod rig;
mod support;
