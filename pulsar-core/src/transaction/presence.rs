//! Learns whether a partition's broker has transactions at all. By default it has none.
//!
//! A broker leaves out of a batch both the members that are acknowledged and those in an open transaction. Only
//! without transactions may a consumer finish such a batch with a whole ack, which outlasts a move of the topic.

use pulsar_proto::wire::{self, Command, ServerError, TxnAction};

use super::coordinators::{FIRST_VERSION, count_question};
use crate::ErrorCode;
use crate::ids::RequestId;
use crate::net::{Channel, Link, Net, Reply};

/// No cluster has a coordinator of this number.
const NO_COORDINATOR: u64 = i32::MAX as u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Presence {
    /// Few consumers ever need to know, and the others do not ask.
    #[default]
    Unneeded,
    Asking(RequestId),
    Possible,
    Absent,
}

impl Presence {
    /// Call when an entry comes with members left out.
    pub fn need(&mut self, net: &mut Net, link: &Link) {
        if *self == Self::Unneeded {
            self.ask(net, link);
        }
    }

    /// The next broker may have other settings than the last.
    pub fn handle_attached(&mut self, net: &mut Net, link: &Link) {
        if *self != Self::Unneeded {
            self.ask(net, link);
        }
    }

    pub fn awaits(self, request: RequestId) -> bool {
        self == Self::Asking(request)
    }

    pub fn handle_reply(&mut self, reply: Reply) {
        let is_absent = match reply {
            Ok(Command::PartitionMetadataResponse(coordinators)) => coordinators.partitions() == 0,
            Ok(_) => false,
            Err(cause) => {
                cause.is_refusal(ServerError::NotAllowedError)
                    || cause.code() == ErrorCode::TopicNotFound
            }
        };
        *self = if is_absent {
            Self::Absent
        } else {
            Self::Possible
        };
    }

    /// The protocol has no such question, so this aborts a transaction that cannot exist. A broker first checks its
    /// setting, and otherwise only finds no coordinator (`ServerCnx.handleEndTxn`). Pulsar 2.8 lacks that check and
    /// would throw, so it is asked how many coordinators its cluster was set up with.
    fn ask(&mut self, net: &mut Net, link: &Link) {
        let is_old = |it: Channel| net.abilities(it.connection).version < FIRST_VERSION;
        let request = if link.channel().is_some_and(is_old) {
            link.request(net, |request_id, _| count_question(request_id))
        } else {
            link.request(net, |request_id, _| wire::EndTxn {
                request_id,
                txnid_most_bits: Some(NO_COORDINATOR),
                txnid_least_bits: Some(0),
                txn_action: Some(TxnAction::Abort.into()),
                ..Default::default()
            })
        };
        *self = request.map_or(Self::Possible, Self::Asking);
    }
}
