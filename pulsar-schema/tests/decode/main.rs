//! The decoder, through its public API.

#![cfg(all(feature = "avro", feature = "protobuf"))]

mod any_bytes;
mod avro;
mod formats;
mod java;
mod limits;
mod paths;
mod producers;
mod protobuf;
mod reader;
mod secrecy;
mod support;
