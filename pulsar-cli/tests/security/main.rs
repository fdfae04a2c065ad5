//! Connection options, settings and key files, against the model broker.

mod keys;
mod routes;
mod settings;
mod support;
mod tls;
