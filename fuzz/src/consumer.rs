//! Targets for `pulsar-core`.

use pulsar_core::{
    ConsumerId, DeadLetter, Engine, Error, Message, OnDamage, OnUndecryptable, Start, Subscription,
};
use pulsar_testkit::wire::Deliver;
use pulsar_testkit::{Cluster, Entry, EntryId, message_frame};
use pulsar_tests::pair::{Feed, Pair, millis};

use super::input::Input;

const TOPIC: &str = "orders";
const NAME: &str = "fuzz";
const MAX_BATCH: u32 = 1000;
const MAX_STEPS: usize = 100;

fn limited(subscription: Subscription) -> Subscription {
    subscription
        .max_message_size(1 << 20)
        .max_batch_messages(MAX_BATCH)
}

/// Any entry gives messages or one error, and acknowledging those settles it.
pub fn entry(bytes: &[u8]) {
    let subscription =
        limited(Subscription::shared(NAME)).on_undecryptable(OnUndecryptable::Deliver);
    let mut feed = Feed::new(subscription.chunk_expiry(millis(1)), TOPIC);
    let frames = feed.frames([&Entry::from_bytes(bytes.to_vec())]);
    feed.push(&frames);
    feed.tick();
    let items: Vec<_> = std::iter::from_fn(|| feed.poll()).collect();
    assert!(items.len() == 1 || items.iter().all(Result::is_ok));
    for item in items {
        match item {
            Ok(message) => {
                assert_eq!(describe(&message), describe(&message.detach()));
                feed.engine.ack(&message);
            }
            Err(error) => feed
                .engine
                .ack(error.damage().expect("it takes an entry's place")),
        }
    }
    feed.tick();
    feed.frames([]);
    assert_eq!(feed.acked_entries, 1);
}

fn describe(it: &Message) -> String {
    let properties: Vec<_> = it.properties().collect();
    let keys = (
        it.key(),
        it.key_bytes(),
        it.key_is_base64(),
        it.ordering_key(),
    );
    let times = (
        it.publish_time(),
        it.event_time(),
        it.broker_publish_time(),
        it.deliver_at_time(),
    );
    let origin = (
        it.id(),
        it.index(),
        it.sequence_id(),
        it.producer_name(),
        it.replicated_from(),
    );
    let form = (
        it.compression(),
        it.schema_version(),
        it.schema_id(),
        it.encryption(),
    );
    format!(
        "{:?}",
        (
            it.value(),
            it.payload_bytes(),
            properties,
            keys,
            times,
            origin,
            form
        )
    )
}

/// After the handshake, any bytes come between the model broker's own, while the application makes any
/// calls. The engine neither panics nor spins, and can still be closed.
pub fn engine(bytes: &[u8]) {
    let mut input = Input(bytes);
    let mut pair = Pair::default();
    pair.cluster.create_topic(TOPIC);
    let consumer = pair.subscribe(subscription(&mut input));
    let mut run = Run {
        pair,
        consumer,
        held: Vec::new(),
    };
    for _ in 0..MAX_STEPS {
        if !input.0.is_empty() {
            run.step(&mut input);
            assert_eq!(run.pair.engine.check_invariants(), Ok(()));
        }
    }
    _ = run.pair.call(Engine::close, consumer);
    // The engine may have acknowledged entries that the model never sent, which that holds against it.
    run.pair.cluster = Cluster::new(Default::default());
}

fn subscription(input: &mut Input<'_>) -> Subscription {
    let kinds: [fn(&'static str) -> Subscription; 5] = [
        Subscription::shared,
        Subscription::exclusive,
        Subscription::failover,
        Subscription::key_shared,
        |_| Subscription::reader(),
    ];
    let kind = usize::from(input.byte()) % kinds.len();
    let options: [fn(Subscription) -> Subscription; 8] = [
        |it| it.queue_size(2),
        |it| it.stop_at_end(true),
        |it| it.fetch_schemas(true).pattern("ord.*"),
        |it| {
            it.on_damage(OnDamage::Discard)
                .on_undecryptable(OnUndecryptable::Deliver)
        },
        |it| it.max_pending_chunked(1).chunk_expiry(millis(500)),
        |it| it.durable(false),
        |it| it.ack_timeout(millis(700)),
        |it| it.dead_letter(DeadLetter::max_deliveries(2)).retry(true),
    ];
    // A reader takes neither of the last two.
    let chosen = input.byte() & if kind == 4 { 0x3f } else { 0xff };
    let options = options
        .iter()
        .enumerate()
        .filter(|(bit, _)| chosen >> bit & 1 == 1);
    let plain = limited(kinds[kind](NAME))
        .topic(TOPIC)
        .nack_delay(millis(300));
    options.fold(plain, |subscription, (_, option)| option(subscription))
}

struct Run {
    pair: Pair,
    consumer: ConsumerId,
    held: Vec<Result<Message, Error>>,
}

impl Run {
    fn step(&mut self, input: &mut Input<'_>) {
        let (pair, consumer, now) = (&mut self.pair, self.consumer, Default::default());
        match input.byte() % 12 {
            0 => pair.send_raw(input.field()),
            1 => {
                let command = input.field();
                let size = command.len() as u32;
                pair.send_raw(&[&(size + 4).to_be_bytes(), &size.to_be_bytes(), command].concat());
            }
            2 => self.deliver(input),
            3 => {
                let entry = Entry::from_bytes(input.field().to_vec());
                let count = entry
                    .metadata()
                    .map_or(1, |metadata| metadata.num_messages_in_batch());
                pair.cluster
                    .append(TOPIC, entry.charged((count as u32).clamp(1, MAX_BATCH)));
            }
            4 => self
                .held
                .extend((0..input.byte() % 8).map_while(|_| pair.poll(consumer))),
            5 => pair.wait(millis(u64::from(input.byte()).pow(2) / 8)),
            6 => pair.engine.redeliver_all(consumer, now),
            7 => pair.cluster.unload(TOPIC),
            8 => _ = pair.engine.inspect_brokers(consumer, now),
            _ => self.settle(input),
        }
    }

    fn deliver(&mut self, input: &mut Input<'_>) {
        const EDGES: [i64; 8] = [1, 0, 2, 3, 5, -1, i64::MAX, i64::MIN];
        let deliver = Deliver {
            message_id: EntryId {
                ledger: input.pick(&EDGES),
                entry: input.pick(&EDGES),
            }
            .into(),
            redelivery_count: input.pick(&[None, Some(1), Some(u32::MAX)]),
            ack_set: (0..input.byte() % 3).map(|_| input.pick(&EDGES)).collect(),
            ..Default::default()
        };
        let entry = Entry::from_bytes(input.field().to_vec());
        for name in self.pair.cluster.subscriptions(TOPIC) {
            for attached in self.pair.cluster.consumers(TOPIC, &name) {
                let deliver = Deliver {
                    consumer_id: attached.consumer_id,
                    ..deliver.clone()
                };
                self.pair.send_raw(&message_frame(deliver, None, &entry));
            }
        }
    }

    fn settle(&mut self, input: &mut Input<'_>) {
        let (engine, now) = (&mut self.pair.engine, Default::default());
        let Some(item) = self
            .held
            .get(usize::from(input.byte()) % self.held.len().max(1))
        else {
            return;
        };
        let token = match item {
            Ok(message) => message.ack_token(),
            Err(error) => match error.damage() {
                Some(damage) => damage.ack_token(),
                None => return,
            },
        };
        match (input.byte() % 8, item) {
            (0, _) => engine.nack(&token, now),
            (1, _) => _ = engine.ack_cumulative(&token),
            (2, Ok(message)) => engine.nack(message, now),
            (3, Ok(message)) => _ = engine.retry_later(message, millis(200), now),
            (4, Ok(message)) => _ = engine.seek(self.consumer, &Start::After(message.id()), now),
            _ => engine.ack(&token),
        }
    }
}
