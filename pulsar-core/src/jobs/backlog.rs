//! The messages that were taken and whose job is not running.
//!
//! A key has a lane for as long as one of its tasks is ready, running or resting before a retry. That
//! task owns the lane, and the later ones queue in it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::JobNumber;
use crate::Message;
use crate::message::OpenEntry;

pub(super) type Key = Arc<[u8]>;

/// A task's place in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn(pub u64);

/// What one job is to start with.
#[derive(Debug)]
pub(super) struct Task {
    pub turn: Turn,
    pub key: Option<Key>,
    pub messages: Arc<[Message]>,
}

#[derive(Debug, Default)]
struct KeyQueue {
    queue: VecDeque<Task>,
    runner: Option<JobNumber>,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    ready: BTreeMap<Turn, Task>,
    resting: BTreeMap<Turn, Task>,
    lanes: BTreeMap<Key, KeyQueue>,
    load: Load,
    /// Resting tasks with no key, which keep their order by keeping their slot.
    pub slots_kept: usize,
    /// Whether a seek or a close has taken back a message that waited here.
    pub has_lost_work: bool,
}

#[derive(Debug, Default)]
struct Load {
    messages: usize,
    bytes: usize,
}

impl Load {
    /// A message that waits gets memory of its own, so that what is counted is what is pinned.
    fn add(&mut self, mut task: Task) -> Task {
        task.messages = task.messages.iter().map(Message::detach).collect();
        self.messages += task.messages.len();
        self.bytes += task.bytes();
        task
    }

    fn remove(&mut self, task: Task) -> Task {
        self.messages -= task.messages.len();
        self.bytes -= task.bytes();
        task
    }
}

impl Task {
    /// `None` if a seek or a close has taken back all its messages.
    fn without_withdrawn(mut self, has_lost_work: &mut bool) -> Option<Self> {
        if self.messages.iter().any(Message::is_withdrawn) {
            *has_lost_work = true;
            self.messages = self
                .messages
                .iter()
                .filter(|message| !message.is_withdrawn())
                .cloned()
                .collect();
        }
        (!self.messages.is_empty()).then_some(self)
    }

    fn bytes(&self) -> usize {
        let fixed = size_of::<Self>() + size_of::<Message>() + size_of::<OpenEntry>();
        let of_messages: usize = self
            .messages
            .iter()
            .map(|message| fixed + message.own_bytes())
            .sum();
        of_messages + self.key.as_ref().map_or(0, |key| key.len())
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.load.messages == 0
    }

    pub fn has_room(&self, max_messages: usize, max_bytes: usize) -> bool {
        self.is_empty() || (self.load.messages < max_messages && self.load.bytes < max_bytes)
    }

    /// Gives the task back if its key is free, and it then owns the lane.
    pub fn claim_key(&mut self, task: Task) -> Option<Task> {
        match task.key.clone().map(|key| self.lanes.entry(key)) {
            Some(Entry::Occupied(lane)) => {
                lane.into_mut().queue.push_back(self.load.add(task));
                return None;
            }
            Some(Entry::Vacant(place)) => _ = place.insert(KeyQueue::default()),
            None => {}
        }
        Some(task)
    }

    /// Passes the lane to its next task.
    pub fn release_key(&mut self, key: Option<Key>) {
        let Some(Entry::Occupied(mut lane)) = key.map(|key| self.lanes.entry(key)) else {
            return;
        };
        match lane.get_mut().queue.pop_front() {
            Some(next) => _ = self.ready.insert(next.turn, next),
            None => _ = lane.remove(),
        }
    }

    pub fn set_runner(&mut self, key: Option<&Key>, job: JobNumber) {
        if let Some(lane) = key.and_then(|key| self.lanes.get_mut(key)) {
            lane.runner = Some(job);
        }
    }

    /// The job that last started with this key. It may have ended.
    pub fn runner(&self, key: &Key) -> Option<JobNumber> {
        self.lanes.get(key)?.runner
    }

    /// For a task that lacks only a slot.
    pub fn push_ready(&mut self, task: Task) {
        self.ready.insert(task.turn, self.load.add(task));
    }

    /// The oldest task that lacks only a slot.
    pub fn pop_ready(&mut self) -> Option<Task> {
        loop {
            let task = self.load.remove(self.ready.pop_first()?.1);
            let key = task.key.clone();
            match task.without_withdrawn(&mut self.has_lost_work) {
                Some(task) => return Some(task),
                None => self.release_key(key),
            }
        }
    }

    /// The next task in a lane, for the job that owns the lane.
    pub fn pop_follower(&mut self, key: &Key) -> Option<Task> {
        let queue = &mut self.lanes.get_mut(key)?.queue;
        std::iter::from_fn(|| queue.pop_front()).find_map(|task| {
            self.load
                .remove(task)
                .without_withdrawn(&mut self.has_lost_work)
        })
    }

    /// Undoes [`pop_follower`](Self::pop_follower).
    pub fn return_follower(&mut self, task: Task) {
        if let Some(lane) = task.key.as_ref().and_then(|key| self.lanes.get_mut(key)) {
            lane.queue.push_front(self.load.add(task));
        }
    }

    pub fn rest(&mut self, task: Task) {
        self.slots_kept += usize::from(task.key.is_none());
        self.resting.insert(task.turn, self.load.add(task));
    }

    pub fn end_rest(&mut self, turn: Turn) {
        if let Some(task) = self.resting.remove(&turn) {
            self.slots_kept -= usize::from(task.key.is_none());
            self.ready.insert(turn, task);
        }
    }

    pub fn has_resting(&self) -> bool {
        !self.resting.is_empty()
    }

    pub fn resting_in_vain(&self) -> Vec<Turn> {
        let is_void = |task: &&Task| task.messages.iter().all(Message::is_withdrawn);
        self.resting
            .values()
            .filter(is_void)
            .map(|task| task.turn)
            .collect()
    }

    pub fn into_tasks(self) -> impl Iterator<Item = Task> {
        let queued = self.lanes.into_values().flat_map(|lane| lane.queue);
        self.ready
            .into_values()
            .chain(self.resting.into_values())
            .chain(queued)
    }
}
