//! Connection options, settings and key files, against the model broker.

mod keys;
mod oauth2;
mod routes;
mod settings;
mod support;
mod tls;
