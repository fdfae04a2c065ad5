//! The engine against the model cluster and against recordings, with no sockets and no real time.

mod acks;
mod chunks;
mod closing;
mod connections;
mod damage;
mod dead_letters;
mod discovery;
mod ending;
mod jobs;
mod limits;
mod links;
mod manual;
mod messages;
mod migration;
mod permits;
mod readers;
mod receiving;
mod recordings;
mod recovery;
mod redelivery;
mod schemas;
mod seeking;
mod subscribing;
mod support;
mod versions;
mod window;
