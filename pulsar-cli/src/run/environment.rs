//! What a job learns from its environment.

use std::ffi::OsString;
use std::process::Command;

use pulsar_io_mio::{Error, Job, Template};

/// Linux refuses to start a process with a variable of 128 KiB.
const LONGEST_VALUE: usize = 120 << 10;

/// Sets the variables. One that no environment can hold is left out and named in `PULSAR_OMITTED`,
/// and the result has a sentence for each of those.
pub fn describe(job: &Job, command: &mut Command) -> Result<Vec<String>, Error> {
    let message = job.message();
    let render = |field: &str| field.parse::<Template>()?.render(message);
    let variables: [(&str, Vec<u8>); 8] = [
        ("PULSAR_TOPIC", message.topic().to_string().into()),
        ("PULSAR_MESSAGE_ID", message.id().to_string().into()),
        ("PULSAR_KEY", render("{key}")?),
        ("PULSAR_PROPERTIES", render("{properties}")?),
        ("PULSAR_PROPERTIES_BASE64", render("{properties_base64}")?),
        (
            "PULSAR_REDELIVERY_COUNT",
            message.redelivery_count().to_string().into(),
        ),
        ("PULSAR_JOB_ID", job.id().as_bytes().into()),
        (
            "PULSAR_MESSAGE_COUNT",
            job.messages().len().to_string().into(),
        ),
    ];
    let (mut omitted, mut reasons) = (Vec::new(), Vec::new());
    for (name, value) in variables {
        let reason = if value.len() > LONGEST_VALUE {
            format!(
                "{} bytes are too many for an environment variable",
                value.len()
            )
        } else if value.contains(&0) {
            "an environment variable cannot hold its NUL byte".into()
        } else if let Some(value) = os_string(value) {
            command.env(name, value);
            continue;
        } else {
            "an environment variable holds only text on this system".into()
        };
        command.env_remove(name);
        omitted.push(name);
        reasons.push(format!(
            "the job of message {} runs without {name}, as {reason}",
            message.id()
        ));
    }
    command.env("PULSAR_OMITTED", omitted.join(" "));
    Ok(reasons)
}

#[cfg(unix)]
fn os_string(bytes: Vec<u8>) -> Option<OsString> {
    Some(std::os::unix::ffi::OsStringExt::from_vec(bytes))
}

#[cfg(not(unix))]
fn os_string(bytes: Vec<u8>) -> Option<OsString> {
    String::from_utf8(bytes).ok().map(OsString::from)
}
