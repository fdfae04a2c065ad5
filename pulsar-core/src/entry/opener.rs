//! Turns an entry into messages: checksum, decrypt, join, decompress, split.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use pulsar_proto::codec::{CodecError, Decompressor};
use pulsar_proto::pool::BufferPool;
use pulsar_proto::view::{self, EntryLayout, Marks, Metadata, Record, Span};
use pulsar_proto::{Compression, MessageId, wire};

use super::opened::{Batch, Finding, Rest};
use super::{Content, Entry, Fate, Fates, Opened, Report, Rules, RunEntry, Sealed};
use crate::message::{Delivery, Encryption, Members, OpenEntry};
use crate::{
    AckToken, Damage, EncryptionContext, Error, ErrorCode, Message, OnDamage, OnUndecryptable,
};

/// Opens entries. It keeps the codecs' contexts and a pool of buffers, so have one for each receiving thread.
#[derive(Debug, Default)]
pub struct Opener {
    decompressor: Decompressor,
    pool: BufferPool,
}

/// An entry's payload as the application will see it.
#[derive(Default)]
struct Plain {
    /// `None` while it is the stored payload itself.
    data: Option<Bytes>,
    /// Empty unless it is a batch.
    records: Vec<Record>,
    encryption: Option<Box<Encryption>>,
}

impl Opener {
    /// Validates the whole entry, so that either all its messages are good or none is delivered.
    pub fn open(&mut self, entry: Entry) -> Opened {
        match entry.0 {
            Content::Open(opened) => *opened,
            Content::Sealed(sealed) if !sealed.entry.run.is_empty() => {
                let entry = &sealed.entry;
                let records = entry.run.iter().map(record_in_run).collect();
                walk_of(sealed.entry, records, sealed.fates)
            }
            Content::Sealed(sealed) => match self.unpack(&sealed) {
                Ok(plain) => deliverable(sealed, plain),
                Err(cause) => damaged(sealed, cause),
            },
        }
    }

    #[inline]
    fn unpack(&mut self, sealed: &Sealed) -> Result<Plain, Error> {
        sealed.fault.clone().map_or(Ok(()), Err)?;
        let OpenEntry {
            data: raw,
            layout,
            origin,
            ..
        } = &*sealed.entry;
        let rules = &origin.rules;
        let metadata = &layout.metadata;
        let mut plain = Plain::default();
        if sealed.chunks.is_some() || metadata.is_encrypted {
            plain = self.join(sealed)?;
            if plain
                .encryption
                .as_ref()
                .is_some_and(|encryption| !encryption.context.decrypted)
            {
                return Ok(plain);
            }
        } else {
            verified(layout.checksum_holds(raw))?;
        }
        if let Some(codec) = Compression::from_wire(metadata.compression).map_err(codec_error)? {
            let input = plain
                .data
                .as_deref()
                .unwrap_or_else(|| layout.payload(raw).of(raw));
            let stated = metadata.uncompressed_size as usize;
            let output =
                self.decompressor
                    .decompress(codec, input, stated, rules.max_size, &mut self.pool);
            plain.data = Some(output.map_err(codec_error)?);
        }
        let size = plain
            .data
            .as_ref()
            .map_or(layout.payload(raw).range().len(), Bytes::len);
        if size > rules.max_size {
            let message = format!(
                "its {size} bytes are over the limit of {} (max_message_size)",
                rules.max_size
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        if let Some(count) = metadata.batch_size {
            let (bytes, payload) = match &plain.data {
                Some(data) => (data, Span::new(0, data.len())),
                None => (raw, layout.payload(raw)),
            };
            let split = view::split_batch(
                bytes,
                payload,
                count as usize,
                metadata.null_value,
                &mut plain.records,
            );
            if let Err(cause) = split {
                plain.records = spread_compacted(raw, layout, bytes, payload).ok_or_else(|| {
                    Error::new(
                        ErrorCode::MalformedEntry,
                        format!("its batch is malformed: {cause}"),
                    )
                })?;
            }
        }
        Ok(plain)
    }

    /// Checks and joins the chunks, if there are several, decrypting each on its own.
    #[inline(never)]
    fn join(&mut self, sealed: &Sealed) -> Result<Plain, Error> {
        let (last, rules) = (&sealed.entry.layout, &sealed.entry.origin.rules);
        let mut parts = Vec::new();
        for raw in sealed.chunks.iter().flat_map(|chunks| &chunks.earlier) {
            let layout = EntryLayout::scan(raw)
                .map_err(|cause| Error::new(ErrorCode::MalformedEntry, cause.to_string()))?;
            parts.push((raw, layout));
        }
        parts.push((&sealed.entry.data, last.clone()));
        let payloads = || {
            parts
                .iter()
                .map(|(raw, layout)| layout.payload(raw).of(raw))
        };
        let mut encryption = None;
        if last.metadata.is_encrypted {
            verified(parts.iter().all(|(raw, layout)| layout.checksum_holds(raw)))?;
            encryption = Some(describe_encryption(&parts)?);
        }
        let size = payloads().map(<[u8]>::len).sum();
        let decrypted = encryption.as_mut().map(|encryption| {
            self.pool
                .fill(size, |out| decrypt(encryption, rules, payloads(), out))
        });
        let data = match decrypted {
            Some(Ok(data)) => data,
            Some(Err(cause)) if rules.on_undecryptable != OnUndecryptable::Deliver => {
                return Err(cause);
            }
            _ => self.pool.fill(size, |out| copy_checked(&parts, out))?,
        };
        let stated = last.metadata.chunk.total_size;
        let is_plain = encryption
            .as_ref()
            .is_none_or(|encryption| encryption.context.decrypted);
        if sealed.chunks.is_some() && is_plain && stated > 0 && data.len() != stated as usize {
            let message = format!(
                "its chunks hold {} bytes, not the {stated} that they state",
                data.len()
            );
            return Err(Error::new(ErrorCode::MalformedEntry, message));
        }
        Ok(Plain {
            data: Some(data),
            records: Vec::new(),
            encryption,
        })
    }
}

#[inline]
fn verified(checksum_holds: bool) -> Result<(), Error> {
    if checksum_holds {
        Ok(())
    } else {
        Err(Error::new(
            ErrorCode::ChecksumMismatch,
            "its bytes do not match its CRC32C checksum",
        ))
    }
}

fn codec_error(cause: CodecError) -> Error {
    match cause {
        CodecError::TooLarge { .. } => Error::new(
            ErrorCode::LimitExceeded,
            format!("{cause} (max_message_size)"),
        ),
        _ => Error::new(ErrorCode::Decompression, cause.to_string()),
    }
}

fn full_metadata(raw: &[u8], layout: &EntryLayout) -> Result<wire::MessageMetadata, Error> {
    wire::MessageMetadata::decode(layout.metadata_span.of(raw))
        .map_err(|cause| Error::new(ErrorCode::MalformedEntry, cause.to_string()))
}

fn copy_checked(parts: &[(&Bytes, EntryLayout)], out: &mut [u8]) -> Result<usize, Error> {
    parts.iter().try_fold(0, |at, (raw, layout)| {
        let end = at + layout.payload(raw).range().len();
        verified(layout.copy_checked(raw, &mut out[at..end])).map(|()| end)
    })
}

fn describe_encryption(parts: &[(&Bytes, EntryLayout)]) -> Result<Box<Encryption>, Error> {
    let describe = |(raw, layout): &(&Bytes, EntryLayout)| {
        Ok(EncryptionContext::new(
            full_metadata(raw, layout)?,
            layout.payload(raw).range().len(),
        ))
    };
    let chunks = parts
        .iter()
        .map(describe)
        .collect::<Result<Vec<_>, Error>>()?;
    let mut context = chunks[chunks.len() - 1].clone();
    if chunks.len() > 1 {
        context.encrypted_size = chunks.iter().map(|chunk| chunk.encrypted_size).sum();
        context.chunks = chunks;
    }
    Ok(Box::new(Encryption { context, key: None }))
}

fn decrypt<'a>(
    encryption: &mut Encryption,
    rules: &Rules,
    parts: impl Iterator<Item = &'a [u8]>,
    out: &mut [u8],
) -> Result<usize, Error> {
    let context = &mut encryption.context;
    let Some(decryptor) = &rules.decryptor else {
        let names: Vec<&str> = context.keys.iter().map(|key| key.name.as_str()).collect();
        let message = format!("it is encrypted for the keys {names:?}, and no private key is set");
        return Err(Error::new(ErrorCode::Decryption, message));
    };
    let mut last_key = None;
    let mut size = 0;
    for (index, part) in parts.enumerate() {
        let (context, place) = (
            context.chunks.get(index).unwrap_or(context),
            &mut out[size..size + part.len()],
        );
        place.copy_from_slice(part);
        let decrypted = decryptor
            .data_key(&context.keys)
            .and_then(|key| last_key.insert(key).decrypt(&context.iv, place));
        size += decrypted
            .map_err(|cause| Error::new(ErrorCode::Decryption, cause.to_string()))?
            .min(part.len());
    }
    context.decrypted = true;
    context
        .chunks
        .iter_mut()
        .for_each(|chunk| chunk.decrypted = true);
    encryption.key = last_key;
    Ok(size)
}

/// Reads a batch from which a compactor removed records outright, listing those that it kept.
#[cold]
fn spread_compacted(
    raw: &[u8],
    layout: &EntryLayout,
    bytes: &[u8],
    payload: Span,
) -> Option<Vec<Record>> {
    let metadata = &layout.metadata;
    let kept = full_metadata(raw, layout)
        .ok()
        .filter(|_| metadata.lists_compacted_indexes)?
        .compacted_batch_indexes;
    let mut present = Vec::new();
    view::split_batch(
        bytes,
        payload,
        kept.len(),
        metadata.null_value,
        &mut present,
    )
    .ok()?;
    let mut records = vec![
        Record {
            marks: Marks::COMPACTED_OUT,
            ..Record::default()
        };
        metadata.batch_size? as usize
    ];
    for (index, record) in kept.into_iter().zip(present) {
        *records
            .get_mut(usize::try_from(index).ok()?)
            .filter(|place| place.marks.has(Marks::COMPACTED_OUT))? = record;
    }
    Some(records)
}

/// The record of a message that is not batched. Its key lies in the entry's metadata.
#[inline]
pub(crate) fn whole_record(metadata: &Metadata, payload: Span) -> Record {
    Record {
        metadata_start: payload.start,
        payload,
        key: metadata.key.unwrap_or_default(),
        marks: Marks::default()
            .with(Marks::KEY, metadata.key.is_some() && !metadata.null_key)
            .with(Marks::BASE64_KEY, metadata.key_is_base64)
            .with(Marks::NULL_VALUE, metadata.null_value),
    }
}

#[inline]
fn deliverable(sealed: Sealed, plain: Plain) -> Opened {
    let Sealed {
        mut entry, fates, ..
    } = sealed;
    let (delivery, mut payload) = (entry.delivery, entry.layout.payload(&entry.data));
    if plain.data.is_some() || !plain.records.is_empty() {
        let entry = Arc::make_mut(&mut entry);
        entry.batch_size = (!plain.records.is_empty()).then_some(plain.records.len() as u32);
        entry.encryption = plain.encryption;
        if let Some(data) = plain.data {
            payload = Span::new(0, data.len());
            let raw = std::mem::replace(&mut entry.data, data);
            // A last chunk may be megabytes, of which only the metadata is still needed.
            entry.head = Some(match entry.first_chunk {
                Some(_) => Bytes::copy_from_slice(&raw[..entry.layout.metadata_span.end as usize]),
                None => raw,
            });
        }
    }
    if !plain.records.is_empty() {
        return walk_of(entry, plain.records, fates);
    }
    let record = whole_record(&entry.layout.metadata, payload);
    let message = |redelivery_count| Message {
        entry,
        record,
        index: 0,
        redelivery_count,
    };
    match fates.of_whole() {
        Fate::Deliver(count) => Ok(message(count)).into(),
        Fate::Hide => Opened::default(),
        Fate::DeadLetter => Opened {
            rest: Rest::Nothing,
            report: undelivered(delivery, Vec::new(), vec![message(0)]),
        },
    }
}

#[inline]
fn record_in_run(RunEntry { span, layout }: &RunEntry) -> Record {
    let payload = Span {
        start: span.start + layout.metadata_span.end,
        end: span.end,
    };
    let mut record = whole_record(&layout.metadata, payload);
    record.key.start += span.start;
    record.key.end += span.start;
    record
}

/// The walk through a batch or a run.
#[inline]
fn walk_of(entry: Arc<OpenEntry>, records: Vec<Record>, fates: Fates) -> Opened {
    let delivery = entry.delivery;
    let batch = Batch {
        entry,
        records,
        fates,
        next: 0,
    };
    let is_compacted_out = |record: &Record| record.marks.has(Marks::COMPACTED_OUT);
    let (mut compacted_out, mut exhausted) = (Vec::new(), Vec::new());
    if matches!(batch.fates, Fates::Each(_)) || batch.records.iter().any(is_compacted_out) {
        for (index, record) in batch.records.iter().enumerate() {
            match batch.fates.of_member(index) {
                Fate::Hide => {}
                _ if is_compacted_out(record) => compacted_out.push(index as u32),
                Fate::DeadLetter => exhausted.push(batch.message(index, 0)),
                Fate::Deliver(_) => {}
            }
        }
    }
    Opened {
        rest: Rest::Batch(batch),
        report: undelivered(delivery, compacted_out, exhausted),
    }
}

#[inline]
fn undelivered(
    delivery: Delivery,
    compacted_out: Vec<u32>,
    exhausted: Vec<Message>,
) -> Option<Report> {
    if compacted_out.is_empty() && exhausted.is_empty() {
        return None;
    }
    let finding = Finding::Undelivered {
        compacted_out,
        exhausted,
    };
    Some(Report(Box::new((delivery, finding))))
}

#[cold]
fn damaged(sealed: Sealed, cause: Error) -> Opened {
    let Sealed { entry, chunks, .. } = sealed;
    let OpenEntry {
        origin,
        delivery,
        data: raw,
        first_chunk,
        ..
    } = Arc::unwrap_or_clone(entry);
    let cause = if cause.code() == ErrorCode::MalformedEntry && is_in_kafkas_format(&raw) {
        let message =
            "it is in Kafka's format (entry.format=kafka), which only Kafka's clients read";
        Error::new(ErrorCode::MalformedEntry, message)
    } else {
        cause
    };
    let discard = match cause.code() {
        ErrorCode::Decryption => origin.rules.on_undecryptable == OnUndecryptable::Discard,
        _ => origin.rules.on_damage == OnDamage::Discard,
    };
    let earlier = chunks.into_iter().flat_map(|chunks| chunks.earlier);
    let error = cause.with_damage(Damage {
        topic: origin.topic.clone(),
        id: MessageId::from_parts(delivery.position, origin.partition, None, first_chunk),
        raw: earlier.chain([raw]).filter(|raw| !raw.is_empty()).collect(),
        token: AckToken {
            delivery,
            members: Members::ALL,
        },
        origin: origin.clone(),
    });
    Opened {
        rest: if discard {
            Rest::Nothing
        } else {
            Rest::Failure(error.clone(), Some(origin))
        },
        report: Some(Report(Box::new((
            delivery,
            Finding::Damaged { error, discard },
        )))),
    }
}

/// Kafka-on-Pulsar can store Kafka's record batches as they came, and marks them with a property.
fn is_in_kafkas_format(raw: &[u8]) -> bool {
    EntryLayout::scan(raw).is_ok_and(|layout| {
        view::Properties::of_entry(raw, layout.metadata_span)
            .any(|(name, value)| name == b"entry.format" && value.eq_ignore_ascii_case(b"kafka"))
    })
}
