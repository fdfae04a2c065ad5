//! Writes JSON, with short cuts for the strings and small maps that every message has.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

/// Any value, through serde.
#[inline]
pub fn write(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("a Vec takes any bytes, and every key is a string");
}

/// The same bytes as [`write`] gives. That stops at each quote, and a payload of JSON is full of them.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    let is_escaped = |byte: u8| (byte == b'"') | (byte == b'\\');
    let bytes = text.as_bytes();
    let (mut has_controls, mut has_escapes) = (false, false);
    for byte in bytes {
        (has_controls, has_escapes) = (has_controls | (*byte < 0x20), has_escapes | is_escaped(*byte));
    }
    if has_controls {
        return write(out, text);
    }
    out.push(b'"');
    if has_escapes {
        for piece in bytes.chunks(128) {
            let (mut escaped, mut length) = ([b'\\'; 256], 0);
            for byte in piece {
                length += usize::from(is_escaped(*byte));
                escaped[length % 256] = *byte;
                length += 1;
            }
            out.extend_from_slice(&escaped[..length]);
        }
    } else {
        out.extend_from_slice(bytes);
    }
    out.push(b'"');
}

/// An object in the order of its names, with the last value of each.
pub fn write_map<'a>(out: &mut Vec<u8>, mut pairs: impl Iterator<Item = (&'a str, &'a str)>) {
    let (mut few, mut count) = ([("", ""); 8], 0);
    while let Some(pair) = pairs.next() {
        if count == few.len() {
            return write(out, &few.into_iter().chain([pair]).chain(pairs).collect::<BTreeMap<_, _>>());
        }
        (few[count], count) = (pair, count + 1);
    }
    let few = &mut few[..count];
    few.sort_by_key(|(name, _)| *name);
    out.push(b'{');
    for (index, (name, value)) in few.iter().enumerate() {
        let next = few.get(index + 1);
        if next.is_none_or(|(next, _)| next != name) {
            write_string(out, name);
            out.push(b':');
            write_string(out, value);
            out.extend(next.map(|_| b','));
        }
    }
    out.push(b'}');
}

/// Without quotes.
pub fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(STANDARD.encode(bytes).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn strings_are_written_as_serde_writes_them() {
        let characters = (0..=0x100).filter_map(char::from_u32);
        for (character, count) in
            characters.flat_map(|it| [0, 1, 127, 128, 129, 300].map(|count| (it, count)))
        {
            for text in [character.to_string().repeat(count), format!("{character}\"é").repeat(count)] {
                assert_eq!(written(|out| write_string(out, &text)), written(|out| write(out, &text)));
            }
        }
    }

    #[test]
    fn maps_are_sorted_and_keep_the_last_of_a_name() {
        let names = ["b", "a", "b", "\"", "c", "c", "d", "a", "e", "a"];
        let pairs = || names.into_iter().zip(["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]);
        for count in 0..=names.len() {
            let expected = written(|out| write(out, &pairs().take(count).collect::<BTreeMap<_, _>>()));
            assert_eq!(written(|out| write_map(out, pairs().take(count))), expected);
        }
    }
}
