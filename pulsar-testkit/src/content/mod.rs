//! What producers write: building entries, and reading them back.

mod codec;
mod entry;
mod message;
mod publication;

pub use codec::Codec;
pub(crate) use entry::read_messages;
pub use entry::{Entry, StoredMessage};
pub use message::Message;
pub use publication::{Damage, Publication};
