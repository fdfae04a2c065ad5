//! The options that say how messages are shown.

mod printer;
mod stdout;

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use pulsar_io_mio::schema::{Decoder, Format, ReaderSchema};
use pulsar_io_mio::{Error, Subscription, Template};

pub use self::printer::Printer;
pub use self::stdout::Stdout;
use crate::decryption::DecryptionArgs;
use crate::ending::usage;
use crate::parse;
use crate::report::Reporter;
use crate::source::WithOption;

#[derive(Debug, Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// value: the value and a newline; json: one object a line [default: value]
    #[arg(short, long, value_name = "FORM", value_parser = parse::choice_with::<Output>(offset_hint))]
    pub output: Option<Output>,
    /// Text with the JSON fields in braces, such as '{key}\t{property.region}\t{value}\n'
    #[arg(long, value_name = "TEMPLATE", conflicts_with = "output")]
    pub format: Option<Template>,
    /// How values are read; auto follows the schema that each message was written with
    #[arg(long, value_name = "AS", value_parser = parse::choice::<Decode>(), default_value = "auto")]
    decode: Decode,
    /// A reader schema: an Avro schema, a Pulsar schema file, or for JSON a sample document
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    #[command(flatten)]
    decryption: DecryptionArgs,
    /// For a damaged, undecryptable or undecodable message: skip leaves it unacknowledged, discard acknowledges it
    #[arg(long, value_name = "ACTION", value_parser = parse::choice::<OnBadMessage>(), default_value = "skip")]
    pub on_bad_message: OnBadMessage,
}

/// Where the bytes go.
#[derive(Clone, Copy, Debug)]
pub struct Medium {
    pub default: Output,
    /// The template of `-o value`.
    pub value: &'static str,
    pub on_terminal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Value,
    Json,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Decode {
    Auto,
    Bytes,
    String,
    Json,
    Avro,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OnBadMessage {
    Skip,
    Discard,
    Fail,
}

fn offset_hint(value: &str) -> Option<String> {
    let instead = match value {
        "beginning" => "--from earliest".into(),
        "end" => "--from latest".into(),
        _ if value.starts_with("s@") => format!("--from {}", &value[2..]),
        _ if value.starts_with("e@") => format!("--until {}", &value[2..]),
        _ => value
            .parse::<i64>()
            .ok()
            .map(|offset| if offset < 0 { format!("--tail {}", -offset) } else { "--from ID".into() })?,
    };
    Some(format!("unlike in kcat, -o is the output's form here: write `{instead}`"))
}

impl OutputArgs {
    /// With `declares`, a reader schema also goes to the broker, which checks it and may register it.
    pub fn prepare(
        &self,
        subscription: Subscription,
        declares: bool,
    ) -> Result<(Printer, Subscription), Error> {
        let on_terminal = std::io::stdout().is_terminal();
        self.prepare_for(
            Medium { default: Output::Value, value: r"{value}\n", on_terminal },
            subscription,
            declares,
        )
    }

    pub fn prepare_for(
        &self,
        Medium { default, value, on_terminal }: Medium,
        subscription: Subscription,
        declares: bool,
    ) -> Result<(Printer, Subscription), Error> {
        let (decoder, declaration) = self.decoder()?;
        let printer = match (&self.format, self.output.unwrap_or(default)) {
            (Some(template), _) => Printer::template(template.clone().with_decoder(decoder), on_terminal),
            (None, Output::Value) => {
                Printer::template(value.parse::<Template>()?.with_decoder(decoder), on_terminal)
            }
            (None, Output::Json) => Printer::json(decoder, self.decode == Decode::Bytes),
            (None, Output::None) => Printer::Nothing,
        };
        let subscription = subscription
            .flag(printer.decodes() && self.decode != Decode::Bytes, Subscription::fetch_schemas)
            .with(declaration.filter(|_| declares), Subscription::schema);
        Ok((printer, self.decryption.apply(subscription)?))
    }

    /// The decoder, and the schema that a subscription may declare.
    pub fn decoder(&self) -> Result<(Decoder, Option<pulsar_io_mio::SchemaInfo>), Error> {
        let format = match self.decode {
            Decode::Auto => Format::Auto,
            Decode::Bytes => Format::Bytes,
            Decode::String => Format::String,
            Decode::Json => Format::Json,
            Decode::Avro => Format::Avro,
        };
        let Some(path) = &self.schema else { return Ok((Decoder::new(format), None)) };
        let refuse = |cause: &dyn std::fmt::Display| {
            usage(format!("cannot use the schema file {}: {cause}", path.display()))
        };
        let file = std::fs::read(path).map_err(|cause| refuse(&cause))?;
        let schema = ReaderSchema::parse(&file).map_err(|cause| refuse(&cause))?;
        let declaration = schema.declaration(format);
        Ok((Decoder::new(format).with_reader_schema(schema).map_err(|cause| refuse(&cause))?, declaration))
    }
}

impl OnBadMessage {
    /// Reports a bad message, and returns whether to acknowledge it.
    pub fn handle(self, cause: &Error, reporter: &Reporter) -> Result<bool, Error> {
        let done = match self {
            Self::Fail => return Err(cause.clone()),
            Self::Skip => "skipped",
            Self::Discard => "discarded",
        };
        reporter.warn(format_args!("{done} [{}] {cause}", cause.code()));
        Ok(self == Self::Discard)
    }
}
