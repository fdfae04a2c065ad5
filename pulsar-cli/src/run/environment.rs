//! What a job learns from its environment.

use std::process::Command;

use pulsar_io_mio::{Error, Job, Template};

/// Linux refuses to start a process with a variable of 128 KiB.
const LONGEST_VALUE: usize = 120 << 10;

/// Sets the variables. One that no environment can hold is left out and named in `PULSAR_OMITTED`,
/// and the result has a sentence for each of those.
pub fn describe(job: &Job, command: &mut Command) -> Result<Vec<String>, Error> {
    let message = job.message();
    let properties = "{properties}".parse::<Template>()?.render(message)?;
    let variables = [
        ("PULSAR_TOPIC", message.topic().to_string()),
        ("PULSAR_MESSAGE_ID", message.id().to_string()),
        ("PULSAR_KEY", message.key().unwrap_or_default().into()),
        ("PULSAR_PROPERTIES", String::from_utf8_lossy(&properties).into()),
        ("PULSAR_REDELIVERY_COUNT", message.redelivery_count().to_string()),
        ("PULSAR_JOB_ID", job.id().into()),
        ("PULSAR_MESSAGE_COUNT", job.messages().len().to_string()),
    ];
    let (mut omitted, mut reasons) = (Vec::new(), Vec::new());
    for (name, value) in variables {
        let reason = match value.len() {
            size if size > LONGEST_VALUE => format!("{size} bytes are too many for an environment variable"),
            _ if value.contains('\0') => "an environment variable cannot hold its NUL byte".into(),
            _ => {
                command.env(name, value);
                continue;
            }
        };
        command.env_remove(name);
        omitted.push(name);
        reasons.push(format!("the job of message {} runs without {name}, as {reason}", message.id()));
    }
    command.env("PULSAR_OMITTED", omitted.join(" "));
    Ok(reasons)
}
