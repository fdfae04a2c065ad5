//! Where a partition reads from: its start, a seek, and the point at which a non-durable
//! subscription resumes.
//!
//! A broker can only begin at a whole entry, and finds a time by its own clock. So the cursor also
//! says which of the first messages to pass over.

use std::time::Duration;

use pulsar_proto::{MessageId, Position, wire};

use crate::ids::RequestId;
use crate::{Start, Time};

#[derive(Debug)]
pub(super) struct Cursor {
    /// The first entry to ask for. [`Position::LATEST`] is replaced by a real one before any message
    /// is asked for, so that a reconnect skips nothing.
    pub resume: Position,
    pub seek: Option<Seek>,
    pub seek_failures: u32,
    /// When to send another scout for the seek's target.
    pub look_again_at: Option<Time>,
    /// The last entry that came on this attachment.
    pub last_arrival: Option<Position>,
    /// Until then, on the clock that stands without credit, the broker may still count a lost attachment
    /// as a consumer. What a Shared subscription gave to that one is missing among the arrivals.
    pub stale_attachment_until: Duration,
    /// Whether we gave up the last attachment ourselves. Otherwise someone may have moved the cursor.
    pub left_by_choice: bool,
    /// When we last did that at the memory limit. A broker that never answered the close has kept that attachment's messages.
    pub shed_at: Option<Time>,
    /// The highest entry that the topic is known to have stored, or an entry -1 if it was found empty.
    pub landmark: Option<Position>,
    /// Whether that entry was still there after the broker ended the last attachment.
    pub is_same_topic: bool,
    /// The id to start at, until its entry has come.
    pub unmet_start: Option<MessageId>,
    target: Option<Target>,
}

#[derive(Debug)]
pub(super) struct Seek {
    pub to: Start,
    pub destination: Destination,
    pub stage: SeekStage,
}

/// Where the broker is to put the cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Destination {
    Entry(Position),
    Member {
        position: Position,
        index: u32,
        batch_size: u32,
    },
    Time(u64),
}

/// The broker detaches every consumer before it answers, so a seek ends with a new attachment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SeekStage {
    /// A scout has yet to find the target.
    Unchecked,
    Unsent,
    Sent(RequestId),
    Moved,
}

#[derive(Debug)]
enum Target {
    Member {
        from: Position,
        position: Position,
        first_wanted: u32,
    },
    Time(u64),
}

impl Cursor {
    pub fn new(start: &Start) -> Self {
        let member = |id: &MessageId, first_wanted| {
            let from = id.first_position();
            (
                from,
                Some(Target::Member {
                    from,
                    position: id.position(),
                    first_wanted,
                }),
            )
        };
        let (resume, target) = match start {
            Start::Earliest => (Position::EARLIEST, None),
            Start::Latest => (Position::LATEST, None),
            Start::At(id) => member(id, id.batch_index().unwrap_or(0)),
            Start::After(id) => member(id, id.batch_index().map_or(u32::MAX, |index| index + 1)),
            Start::Time(time) => (Position::EARLIEST, Some(Target::Time(*time))),
        };
        let mut cursor = Self {
            resume,
            seek: None,
            seek_failures: 0,
            look_again_at: None,
            last_arrival: None,
            stale_attachment_until: Duration::ZERO,
            left_by_choice: false,
            shed_at: None,
            landmark: None,
            is_same_topic: false,
            unmet_start: start.id().filter(|id| names_entry(id)).cloned(),
            target,
        };
        cursor.seek_time_again();
        cursor
    }

    /// A non-durable subscription cannot start at a time. It starts at the earliest message and then seeks.
    pub fn seek_time_again(&mut self) {
        if let (Some(Target::Time(time)), Position::EARLIEST, None) =
            (&self.target, self.resume, &self.seek)
        {
            self.seek = Some(Seek::new(&Start::Time(*time), SeekStage::Unsent));
        }
    }

    /// `messages` is how many the entry holds.
    #[inline]
    pub fn handle_met(&mut self, position: Position, messages: u32) {
        let is_here = |id: &mut MessageId| {
            id.first_position() == position && id.batch_index().unwrap_or(0) < messages
        };
        self.unmet_start.take_if(is_here);
    }

    pub fn awaits(&self, request: RequestId) -> bool {
        self.seek
            .as_ref()
            .is_some_and(|seek| seek.stage == SeekStage::Sent(request))
    }

    pub fn has_moved(&self) -> bool {
        self.seek
            .as_ref()
            .is_some_and(|seek| seek.stage == SeekStage::Moved)
    }

    /// From now on the broker's cursor is trusted, wherever someone may move it.
    pub fn forget_target(&mut self) {
        self.target = None;
    }

    /// The first member of an entry that does not lie before the target; `u32::MAX` if all do.
    #[inline]
    pub fn first_wanted(&mut self, at: Position, publish_time: Option<u64>, in_order: bool) -> u32 {
        match self.target {
            None => 0,
            Some(Target::Member {
                position,
                first_wanted,
                ..
            }) if at == position => first_wanted,
            Some(Target::Member { from, position, .. }) if (from..position).contains(&at) => {
                u32::MAX
            }
            Some(Target::Member { .. }) => 0,
            Some(Target::Time(time))
                if in_order && publish_time.is_some_and(|published| published < time) =>
            {
                u32::MAX
            }
            Some(Target::Time(_)) => {
                self.target.take_if(|_| publish_time.is_some());
                0
            }
        }
    }
}

/// Other clients also have ids that stand for the earliest and the latest message.
pub(super) fn names_entry(id: &MessageId) -> bool {
    id.entry_id() >= 0 && id.position() != Position::LATEST
}

/// Where a non-durable subscription is to begin.
pub(super) fn start_message_id(first: Position) -> wire::MessageIdData {
    // With a batch index, brokers of every version begin at this entry rather than after it.
    let is_real = first != Position::EARLIEST && first != Position::LATEST;
    wire::MessageIdData {
        batch_index: is_real.then_some(0),
        ..first.to_wire()
    }
}

impl Seek {
    /// The broker is sent to the target's first entry, and what lies before the target in there is settled when it comes.
    pub fn new(to: &Start, stage: SeekStage) -> Self {
        let destination = match to {
            Start::Earliest => Destination::Entry(Position::EARLIEST),
            Start::Latest => Destination::Entry(Position::LATEST),
            Start::At(id) | Start::After(id) => Destination::Entry(id.first_position()),
            Start::Time(time) => Destination::Time(*time),
        };
        Self {
            to: to.clone(),
            destination,
            stage,
        }
    }

    pub fn command(&self, consumer_id: u64, request_id: u64) -> wire::Seek {
        let (message_id, message_publish_time) = match self.destination {
            Destination::Entry(position) => (Some(position.to_wire()), None),
            Destination::Member {
                position,
                index,
                batch_size,
            } => {
                let mut ack_set = vec![0; batch_size.div_ceil(64) as usize];
                for unacknowledged in index..batch_size {
                    ack_set[unacknowledged as usize / 64] |= 1 << (unacknowledged % 64);
                }
                (
                    Some(wire::MessageIdData {
                        ack_set,
                        ..position.to_wire()
                    }),
                    None,
                )
            }
            Destination::Time(time) => (None, Some(time)),
        };
        wire::Seek {
            consumer_id,
            request_id,
            message_id,
            message_publish_time,
        }
    }
}
