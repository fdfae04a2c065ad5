//! Finds the last messages of each partition.
//!
//! The protocol cannot count backwards, and an entry may hold many messages or part of one. So this
//! reads ever longer stretches before the end until one holds enough: by entries within the last
//! ledger, and then by time, since the ids of earlier ledgers cannot be guessed.

use std::collections::{BTreeMap, VecDeque};

use pulsar_io_mio::{Client, Consumer, Error, ErrorCode, Message, MessageId, Start, Subscription, TopicName};

use crate::read::Filter;

const GROWTH: u64 = 8;
const FIRST_TIME_SPAN_MILLIS: u64 = 10_000;

#[derive(Debug, Default)]
pub struct Tails {
    pub items: VecDeque<Result<Message, Error>>,
    /// A reader that follows may get these entries too.
    last_entries: BTreeMap<TopicName, (i64, i64)>,
}

impl Tails {
    #[inline]
    pub fn covers(&self, message: &Message) -> bool {
        self.last_entries.get(message.topic()).is_some_and(|last| entry_of(&message.id()) <= *last)
    }
}

fn entry_of(id: &MessageId) -> (i64, i64) {
    (id.ledger_id(), id.entry_id())
}

/// `follower` is attached at the latest message, and `reader` has every setting but a topic.
pub fn gather(
    client: &Client,
    follower: &Consumer,
    reader: &Subscription,
    filter: &Filter,
    count: usize,
) -> Result<Tails, Error> {
    let mut tails = Tails::default();
    for view in follower.inspect_brokers()?.into_iter().filter(|_| count > 0) {
        let Some(last) = view.last_message_id else { continue };
        let in_partition = |id: MessageId| last.partition().into_iter().fold(id, MessageId::with_partition);
        let whole_entry = in_partition(MessageId::new(last.ledger_id(), last.entry_id()));
        let reader =
            reader.clone().topic(&view.topic).stop_at_end(true).until(pulsar_io_mio::Until::Id(whole_entry));
        let per_entry = last.batch_index().map_or(1, |index| index as usize + 1);
        let (mut entries, mut millis) = (count.div_ceil(per_entry) as u64, FIRST_TIME_SPAN_MILLIS);
        let (mut oldest_seen, mut is_ledger_read) = (None::<u64>, false);
        let items = loop {
            let start = if is_ledger_read {
                let time = oldest_seen
                    .unwrap_or_else(|| jiff::Timestamp::now().as_millisecond() as u64)
                    .checked_sub(millis);
                millis *= GROWTH;
                time.map_or(Start::Earliest, Start::Time)
            } else {
                let first = (last.entry_id() as u64 + 1).saturating_sub(entries);
                (entries, is_ledger_read) = (entries.saturating_mul(GROWTH), first == 0);
                Start::At(in_partition(MessageId::new(last.ledger_id(), first as i64)))
            };
            let is_everything = start == Start::Earliest;
            let stretch =
                read_stretch(client.subscribe(reader.clone().start(start))?, filter, count, is_everything)?;
            oldest_seen = stretch.first_time.or(oldest_seen);
            if stretch.items.len() == count || is_everything {
                break stretch.items;
            }
        };
        tails.items.extend(items);
        tails.last_entries.insert(view.topic, entry_of(&last));
    }
    Ok(tails)
}

struct Stretch {
    items: VecDeque<Result<Message, Error>>,
    first_time: Option<u64>,
}

fn read_stretch(
    mut reader: Consumer,
    filter: &Filter,
    count: usize,
    is_everything: bool,
) -> Result<Stretch, Error> {
    let mut stretch = Stretch { items: VecDeque::new(), first_time: None };
    for item in &mut reader {
        match &item {
            Err(error) if error.is_fatal() => return Err(error.clone()),
            // The stretch began inside a chunked message, so what came before that does not count.
            Err(error) if error.code() == ErrorCode::IncompleteChunks && !is_everything => {
                stretch.items.clear()
            }
            Ok(message) if !filter.accepts(message) => {
                _ = stretch.first_time.get_or_insert(message.publish_time())
            }
            _ => {
                stretch.first_time = stretch.first_time.or(item.as_ref().ok().map(Message::publish_time));
                stretch.items.push_back(item.map(|message| message.detach()));
                stretch.items.drain(..stretch.items.len().saturating_sub(count));
            }
        }
    }
    Ok(stretch)
}
