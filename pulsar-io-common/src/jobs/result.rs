//! How the end of a job is read.

use std::any::Any;
use std::fmt;

use pulsar_core::{Error, ErrorCode};

/// What a job may return: nothing, or a `Result` whose error can be shown.
pub trait JobResult: sealed::Sealed {
    #[doc(hidden)]
    fn into_result(self) -> Result<(), Error>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for () {}
    impl<E> Sealed for Result<(), E> {}
}

impl JobResult for () {
    fn into_result(self) -> Result<(), Error> {
        Ok(())
    }
}

impl<E: fmt::Display> JobResult for Result<(), E> {
    fn into_result(self) -> Result<(), Error> {
        self.map_err(|cause| Error::new(ErrorCode::JobFailed, format!("{cause:#}")))
    }
}

#[doc(hidden)]
pub fn panicked(payload: Box<dyn Any + Send>) -> Result<(), Error> {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    Err(Error::new(ErrorCode::JobFailed, format!("it panicked: {}", text.unwrap_or("with no message"))))
}
