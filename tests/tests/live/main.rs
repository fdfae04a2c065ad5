//! Tests against a real Apache Pulsar, in one binary so that they share its brokers. Run `scripts/live-tests`.

mod acks;
mod embedding;
mod encryption;
mod errors;
mod examples;
mod fields;
mod jobs;
mod memory;
mod moving;
mod oauth2;
mod read;
mod recovery;
mod redelivery;
mod rig;
mod security;
mod support;
mod values;
