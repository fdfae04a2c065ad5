//! Remembers the messages whose last job failed.

use std::collections::HashMap;

use pulsar_io_mio::{Message, MessageId, TopicName};

/// One that is dead-lettered or goes to another consumer never comes back, so a long run must stop remembering.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Debug, Default)]
pub struct Failures {
    /// Each with the redelivery count of the run that failed.
    messages: HashMap<(TopicName, MessageId), u32>,
    unremembered: u64,
}

impl Failures {
    pub fn handle_start(&mut self, messages: &[Message]) {
        for message in messages {
            let key = (message.topic().clone(), message.id());
            // A job may have timed out before its thread gets here, and that failure stands.
            if self.messages.get(&key) != Some(&message.redelivery_count()) {
                self.messages.remove(&key);
            }
        }
    }

    pub fn handle_failure(&mut self, messages: &[Message]) {
        for message in messages {
            if self.messages.len() < MOST_REMEMBERED {
                self.messages.insert(
                    (message.topic().clone(), message.id()),
                    message.redelivery_count(),
                );
            } else {
                self.unremembered += 1;
            }
        }
    }

    pub fn count(&self) -> u64 {
        self.messages.len() as u64 + self.unremembered
    }
}
