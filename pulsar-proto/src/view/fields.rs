//! A cursor over protobuf fields.

/// Why bytes are not protobuf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The bytes end inside a field.
    #[error("a field runs past the end")]
    Truncated,
    /// A varint does not fit in 64 bits.
    #[error("a number is too long")]
    Varint,
    /// A field has the number 0, or a wire type that is unknown or wrong for it.
    #[error("a field has an invalid number or type")]
    Tag,
    /// A field is a group, which Pulsar never writes.
    #[error("a field is a protobuf group")]
    Group,
}

/// A range of the bytes that were scanned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The offset of the first byte.
    pub start: u32,
    /// The offset after the last byte.
    pub end: u32,
}

impl Span {
    /// Both offsets must fit in 32 bits, as those in a frame do.
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self {
            start: start as u32,
            end: end as u32,
        }
    }

    /// For indexing.
    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Its part of the `bytes` that were scanned. It panics if they are too short.
    #[inline]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.range()]
    }
}

pub(super) const fn varint(field: u32) -> u32 {
    field << 3
}

pub(super) const fn delimited(field: u32) -> u32 {
    field << 3 | 2
}

/// Offsets count from the start of the outermost buffer, so nested spans need no adjusting.
#[derive(Clone, Debug)]
pub(super) struct Fields<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], span: Span) -> Self {
        Self {
            bytes: &bytes[..span.end as usize],
            at: span.start as usize,
        }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.at >= self.bytes.len()
    }

    /// The next field's number and wire type, as [`varint`] and [`delimited`] build them.
    #[inline(always)]
    pub fn tag(&mut self) -> Result<Option<u32>, Malformed> {
        if self.is_done() {
            return Ok(None);
        }
        u32::try_from(self.varint()?)
            .map(Some)
            .map_err(|_| Malformed::Tag)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let first = *self.bytes.get(self.at).ok_or(Malformed::Truncated)?;
        self.at += 1;
        if first < 0x80 {
            return Ok(first.into());
        }
        let mut value = u64::from(first & 0x7f);
        let mut shift = 7;
        loop {
            let byte = *self.bytes.get(self.at).ok_or(Malformed::Truncated)?;
            self.at += 1;
            if shift == 63 && byte > 1 {
                return Err(Malformed::Varint);
            }
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
    }

    #[inline(always)]
    pub fn span(&mut self) -> Result<Span, Malformed> {
        let length = self.varint()?;
        self.take(length)
    }

    #[inline(always)]
    pub fn nested(&mut self) -> Result<Self, Malformed> {
        Ok(Self::new(self.bytes, self.span()?))
    }

    /// Reads one occurrence of a repeated number, packed or not.
    pub fn repeated(&mut self, tag: u32, mut each: impl FnMut(u64)) -> Result<(), Malformed> {
        match tag & 7 {
            0 => each(self.varint()?),
            2 => {
                let mut packed = self.nested()?;
                while !packed.is_done() {
                    each(packed.varint()?);
                }
            }
            _ => return Err(Malformed::Tag),
        }
        Ok(())
    }

    /// Passes over a field that the caller did not match. One of the `known` numbers (a bit each)
    /// can only get here with the wrong type.
    #[inline(always)]
    pub fn skip(&mut self, tag: u32, known: u64) -> Result<(), Malformed> {
        let field = tag >> 3;
        if field == 0 || (field < 64 && known >> field & 1 == 1) {
            return Err(Malformed::Tag);
        }
        match tag & 7 {
            0 => self.varint().map(drop),
            1 => self.take(8).map(drop),
            2 => self.span().map(drop),
            3 => Err(Malformed::Group),
            5 => self.take(4).map(drop),
            _ => Err(Malformed::Tag),
        }
    }

    /// Reads a nested `KeyValue`.
    #[inline(always)]
    pub fn key_value(&mut self) -> Result<(Span, Span), Malformed> {
        let pair = self.span()?;
        // Every producer writes a short key and a short value in just this way.
        if let [0x0a, key_length @ 0..0x80, rest @ ..] = pair.of(self.bytes)
            && let Some([0x12, value_length @ 0..0x80, value @ ..]) =
                rest.get(usize::from(*key_length)..)
            && value.len() == usize::from(*value_length)
        {
            let key = Span {
                start: pair.start + 2,
                end: pair.start + 2 + u32::from(*key_length),
            };
            return Ok((
                key,
                Span {
                    start: key.end + 2,
                    end: pair.end,
                },
            ));
        }
        Self::new(self.bytes, pair).any_key_value()
    }

    #[inline(never)]
    fn any_key_value(mut self) -> Result<(Span, Span), Malformed> {
        let (mut key, mut value) = Default::default();
        while let Some(tag) = self.tag()? {
            match tag {
                0x0a => key = self.span()?,
                0x12 => value = self.span()?,
                _ => self.skip(tag, 0b110)?,
            }
        }
        Ok((key, value))
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Result<Span, Malformed> {
        if length > (self.bytes.len() - self.at) as u64 {
            return Err(Malformed::Truncated);
        }
        let start = self.at;
        self.at += length as usize;
        Ok(Span::new(start, self.at))
    }
}

/// The bit mask of field numbers that [`Fields::skip`] takes.
pub(super) const fn known(fields: &[u32]) -> u64 {
    match fields {
        [] => 0,
        [first, rest @ ..] => 1 << *first | known(rest),
    }
}

pub(crate) fn has_fields(bytes: &[u8], wanted: &[u32]) -> bool {
    let mut missing = known(wanted);
    let mut fields = Fields::new(bytes, Span::new(0, bytes.len()));
    while let Ok(Some(tag)) = fields.tag() {
        missing &= !1u64.checked_shl(tag >> 3).unwrap_or(0);
        if fields.skip(tag, 0).is_err() {
            break;
        }
    }
    missing == 0
}
