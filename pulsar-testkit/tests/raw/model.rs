//! The model as a [`Broker`], in memory and on virtual time.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use pulsar_testkit::{Cluster, Config, ConnectionId, Frame, split_frame};

use super::{Broker, Link};

pub const TOPIC: &str = "persistent://public/default/t";

#[derive(Clone)]
pub struct Model(pub Rc<RefCell<Cluster>>);

impl Model {
    pub fn new(config: Config) -> Self {
        Self(Rc::new(RefCell::new(Cluster::new(config))))
    }
}

impl Broker for Model {
    fn link(&self) -> Box<dyn Link> {
        let id = self.0.borrow_mut().open("broker-0:6650").unwrap();
        Box::new(MemoryLink {
            model: self.clone(),
            id,
            input: BytesMut::new(),
        })
    }

    fn topic(&self) -> String {
        TOPIC.to_owned()
    }

    fn unload(&self) {
        self.0.borrow_mut().unload(TOPIC);
    }

    fn terminate(&self) {
        self.0.borrow_mut().terminate(TOPIC);
    }

    fn delete(&self) {
        self.0.borrow_mut().delete_topic(TOPIC);
    }

    fn partition(&self, count: u32) {
        self.0.borrow_mut().set_partitions(TOPIC, count);
    }

    fn wall_millis(&self) -> u64 {
        self.0.borrow().wall_millis()
    }
}

struct MemoryLink {
    model: Model,
    id: ConnectionId,
    input: BytesMut,
}

impl Link for MemoryLink {
    fn write(&mut self, bytes: &[u8]) {
        // Three bytes at a time, so that every script also tests reassembly.
        bytes
            .chunks(3)
            .for_each(|piece| self.model.0.borrow_mut().feed(self.id, piece));
    }

    fn read(&mut self, due: bool) -> Option<Frame> {
        let mut cluster = self.model.0.borrow_mut();
        let waits = due && self.input.is_empty() && cluster.output(self.id).is_empty();
        let later = cluster.now() + Duration::from_millis(if waits { 10_000 } else { 1 });
        cluster.advance_to(later);
        self.input.extend_from_slice(&cluster.take(self.id));
        split_frame(&mut self.input).unwrap()
    }
}

impl Drop for MemoryLink {
    fn drop(&mut self) {
        self.model.0.borrow_mut().close(self.id);
    }
}
