//! Where a partition reads from: its start, a seek, and the point at which a non-durable
//! subscription resumes.
//!
//! A broker can only begin at a whole entry, and finds a time by its own clock. So the cursor also
//! says which of the first messages to pass over.

use pulsar_proto::{MessageId, Position, wire};

use crate::ids::RequestId;
use crate::run::Run;
use crate::{Start, Time};

#[derive(Debug, Default)]
pub(super) struct Cursor {
    /// The first entry to ask for. [`Position::LATEST`] is replaced by a real one before any message
    /// is asked for, so that a reconnect skips nothing.
    ///
    /// A Shared or Key_Shared broker passes over what is delayed, or is for another consumer or for an attachment that
    /// we have lost. So there it follows the broker's cursor, and not what arrives.
    pub resume: Position,
    pub seek: Option<Seek>,
    pub seek_failures: u32,
    /// When to send another scout, after one has failed.
    pub look_again_at: Option<Time>,
    /// The last entry that came on this attachment.
    pub last_arrival: Option<Position>,
    /// Whether we gave up the last attachment ourselves. Otherwise someone may have moved the cursor.
    pub left_by_choice: bool,
    /// The highest entry that the topic is known to have stored, or an entry -1 if it was found empty.
    pub landmark: Option<Position>,
    /// Whether that entry was still there after the broker ended the last attachment.
    pub is_same_topic: bool,
    /// The landmark at the last outage, until a scout has found it from a new attachment.
    pub in_doubt: Option<Position>,
    /// Where it began. The latest message is replaced along with `resume`.
    pub start: Option<Start>,
    /// The id to start at, until its entry has come.
    pub unmet_start: Option<MessageId>,
    target: Option<Target>,
}

#[derive(Debug)]
pub(super) struct Seek {
    pub to: Start,
    /// Without the ids of its request and its consumer.
    pub command: wire::Seek,
    pub stage: SeekStage,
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
    /// The entries of a message, and the first member of the last that is wanted.
    Member(Run, u32),
    /// With the lowest entry that has been found to be wanted. All after that one are, whatever their time.
    Time(u64, Position),
}

impl Cursor {
    pub fn new(start: &Start) -> Self {
        let member = |id: &MessageId, first_wanted| {
            let (first, last) = (id.first_position(), id.position());
            let target = Target::Member(Run { first, last }, first_wanted);
            (first, Some(target))
        };
        let (resume, target) = match start {
            Start::Earliest => (Position::EARLIEST, None),
            Start::Latest => (Position::LATEST, None),
            Start::At(id) => member(id, id.batch_index().unwrap_or(0)),
            Start::After(id) => member(id, id.batch_index().map_or(u32::MAX, |index| index + 1)),
            Start::Time(time) => (
                Position::EARLIEST,
                Some(Target::Time(*time, Position::LATEST)),
            ),
        };
        let mut cursor = Self {
            resume,
            start: Some(start.clone()),
            unmet_start: start.id().filter(|id| names_entry(id)).cloned(),
            target,
            ..Self::default()
        };
        cursor.seek_time_again();
        cursor
    }

    /// A non-durable subscription cannot start at a time. It starts at the earliest message and then seeks.
    pub fn seek_time_again(&mut self) {
        if let (Some(Target::Time(time, _)), Position::EARLIEST, None) =
            (&self.target, self.resume, &self.seek)
        {
            self.seek = Some(Seek::new(&Start::Time(*time), SeekStage::Unsent));
        }
    }

    /// `messages` is how many each of the entries holds.
    #[inline]
    pub fn handle_met(&mut self, run: Run, messages: u32) {
        let is_here = |id: &mut MessageId| {
            let index = id.batch_index().filter(|_| id.first_chunk().is_none());
            run.contains(id.first_position()) && index.unwrap_or(0) < messages
        };
        self.unmet_start.take_if(is_here);
    }

    pub fn seek_stage(&self) -> Option<SeekStage> {
        self.seek.as_ref().map(|seek| seek.stage)
    }

    /// From now on the broker's cursor is trusted, wherever someone may move it.
    pub fn forget_target(&mut self) {
        self.target = None;
    }

    /// Whether all from this entry on is wanted.
    #[inline]
    pub fn is_behind(&self, position: Position) -> bool {
        match self.target {
            Some(Target::Member(run, _)) => run.last < position,
            Some(Target::Time(_, wanted)) => wanted <= position,
            None => true,
        }
    }

    /// The first member of an entry that does not lie before the target; `u32::MAX` if all do.
    #[inline]
    pub fn first_wanted(&mut self, at: Position, publish_time: Option<u64>, in_order: bool) -> u32 {
        match (&mut self.target, publish_time) {
            (Some(Target::Member(run, first_wanted)), _) if at == run.last => *first_wanted,
            (Some(Target::Member(run, _)), _) if run.contains(at) => u32::MAX,
            (Some(Target::Time(time, wanted)), Some(published)) if at < *wanted => {
                if in_order && published < *time {
                    return u32::MAX;
                }
                *wanted = at;
                0
            }
            _ => 0,
        }
    }
}

/// Other clients also have ids that stand for the earliest and the latest message.
pub(super) fn names_entry(id: &MessageId) -> bool {
    id.entry_id() >= 0 && id.position() != Position::LATEST
}

impl Seek {
    /// The broker is sent to the target's first entry, and what lies before the target in there is settled when it comes.
    pub fn new(to: &Start, stage: SeekStage) -> Self {
        let (to, command) = (to.clone(), to.seek_command());
        Self { to, command, stage }
    }
}
