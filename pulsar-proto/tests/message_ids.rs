//! Message ids in their text and byte forms.

use proptest::prelude::*;
use pulsar_proto::{MessageId, Position};

fn id(text: &str) -> MessageId {
    text.parse().unwrap()
}

#[test]
fn the_text_forms_of_other_clients_and_tools_are_read() {
    for (text, java) in [
        ("3:4:-1", "3:4:-1"),
        ("3:4", "3:4:-1"),
        ("3:4:2:7:persistent://a/b/c-partition-2", "3:4:2:7"),
        ("Message ID: 3:4", "3:4:-1"),
        ("Batch Message ID: 3:4:7", "3:4:-1:7"),
        (
            r#"{"ledgerId" : 3, "entryId" : 4, "partitionIndex" : -1, "batchIndex": 7}"#,
            "3:4:-1:7",
        ),
        (
            "MessageIdData { ledger_id: 3, entry_id: 4, partition: Some(2), batch_index: None }",
            "3:4:2",
        ),
        ("CAMQBDAA", "3:4:-1"),
        ("CAMQBA==", "3:4:-1"),
        ("CAMQBBj///////////8BIAc=", "3:4:-1:7"),
        ("CAMQBBj___________8BIAc", "3:4:-1:7"),
        ("0803100418022007", "3:4:2:7"),
        (" 3:4:2:7 ", "3:4:2:7"),
        ("3:4:-1:-1", "3:4:-1"),
        ("(3,4,2,7)", "3:4:2:7"),
        ("(3,4,-1,-1)", "3:4:-1"),
        ("3:1:0;3:4:0", "3:1:0;3:4:0"),
        ("(3,1,0,-1);(3,4,0,-1)", "3:1:0;3:4:0"),
        ("(3,1,0,-1)->(3,4,0,-1)", "3:1:0;3:4:0"),
    ] {
        assert_eq!(id(text).to_string(), java);
    }
}

#[test]
fn other_text_is_refused() {
    for text in [
        "",
        "3",
        "a:b",
        "1:2:3:4:5",
        "1:2:-2",
        "1:-2",
        "(1,2",
        "3:4:0;3:1:0",
        "1:2:3000000000",
        "CAM=",
        "080310",
        r#"{"ledgerId": 3}"#,
        r#"{"ledgerId": 3.5, "entryId": 4}"#,
    ] {
        assert!(text.parse::<MessageId>().is_err(), "{text}");
    }
}

#[test]
fn ids_are_ordered_by_ledger_entry_and_index() {
    let ordered = [
        "-1:-1",
        "1:9",
        "2:0",
        "2:0:-1:0",
        "2:0:-1:10",
        "2:1",
        "2:0:-1;2:2:-1",
    ]
    .map(id);
    assert!(ordered.is_sorted_by(|a, b| a < b));
}

#[test]
fn a_cut_byte_form_is_refused() {
    let bytes = id("3:4").to_bytes();
    assert!((0..bytes.len()).all(|length| MessageId::from_bytes(&bytes[..length]).is_err()));
}

proptest! {
    #[test]
    fn ids_survive_both_round_trips(
        (ledger, entry) in (-1..i64::MAX, 0..i64::MAX),
        partition in prop::option::of(0..i32::MAX as u32),
        batch in prop::option::of((0..1000u32, 1000..2000u32)),
        chunked: bool,
    ) {
        let position = Position { ledger, entry };
        let id = MessageId::from_parts(position, partition, batch, chunked.then(|| position.previous()));
        let from_bytes = MessageId::from_bytes(&id.to_bytes()).unwrap();
        prop_assert_eq!(from_bytes.to_wire(), id.to_wire());
        let from_text: MessageId = id.to_string().parse().unwrap();
        prop_assert_eq!((from_text.first_chunk(), &from_text), (id.first_chunk(), &id));
    }
}
