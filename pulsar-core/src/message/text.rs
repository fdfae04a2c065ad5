//! Bytes as text, quickly for the short keys and properties that most messages have.

/// What `str::from_utf8` gives. That takes a byte at a time below 16, and mispredicts where they end: in the
/// race's `batch-lz4`, a twelfth of all CPU time for one key a message.
#[inline]
pub(super) fn checked(bytes: &[u8]) -> Option<&str> {
    if !is_short_ascii(bytes) {
        return str::from_utf8(bytes).ok();
    }
    // SAFETY: ASCII is UTF-8.
    #[allow(unsafe_code)]
    Some(unsafe { str::from_utf8_unchecked(bytes) })
}

/// The first and last word overlap, and so cover every byte.
#[inline]
fn is_short_ascii(bytes: &[u8]) -> bool {
    if let (Some(first), Some(last), ..=16) = (bytes.first_chunk(), bytes.last_chunk(), bytes.len())
    {
        (u64::from_ne_bytes(*first) | u64::from_ne_bytes(*last)) & 0x8080_8080_8080_8080 == 0
    } else if let (Some(first), Some(last), ..=8) =
        (bytes.first_chunk(), bytes.last_chunk(), bytes.len())
    {
        (u32::from_ne_bytes(*first) | u32::from_ne_bytes(*last)) & 0x8080_8080 == 0
    } else {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_byte_is_found_in_any_place_of_any_length() {
        for length in 0..40 {
            let plain = vec![b'a'; length];
            assert_eq!(checked(&plain), str::from_utf8(&plain).ok());
            for at in 0..length {
                let mut bytes = plain.clone();
                bytes[at] = 0x80;
                assert_eq!(checked(&bytes), None, "at {at} of {length}");
            }
        }
    }
}
