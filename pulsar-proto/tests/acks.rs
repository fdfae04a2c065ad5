//! The ack that we encode ourselves is the one that prost reads.

use proptest::collection::vec;
use proptest::prelude::*;
use pulsar_proto::frame::{self, Frame};
use pulsar_proto::{Position, wire};

fn position() -> impl Strategy<Value = Position> {
    let of_any_length = || (any::<i64>(), 0..64_u32).prop_map(|(number, shift)| number >> shift);
    (of_any_length(), of_any_length()).prop_map(|(ledger, entry)| Position { ledger, entry })
}

proptest! {
    #[test]
    fn an_ack_reads_back(whole in vec(position(), 0..40), others in vec(position(), 0..3), request_id: Option<u64>) {
        let partial = |at: &Position| wire::MessageIdData { ack_set: vec![5], ..at.to_wire() };
        let message_id = others.iter().map(partial).collect();
        let mut ack = wire::Ack { consumer_id: 7, message_id, request_id, ..Default::default() };
        let (mut ours, mut by_prost) = (Vec::new(), Vec::new());
        frame::write_ack(&mut ours, &whole, &ack);

        ack.message_id.splice(..0, whole.iter().map(|at| at.to_wire()));
        frame::write_command(&mut by_prost, ack.clone());
        prop_assert_eq!((ours.len(), &ours[..8]), (by_prost.len(), &by_prost[..8]));
        prop_assert_eq!(Frame::parse(&ours), Ok(Frame::Command(ack.into())));
    }
}
