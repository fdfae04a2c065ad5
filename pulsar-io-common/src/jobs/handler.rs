//! What both drivers' handlers are made of.

use std::any::Any;
use std::fmt;
use std::sync::Mutex;

use pulsar_core::{Error, ErrorCode, Failure, JobPolicy, Message};

use super::Stopper;
use crate::Template;
use crate::session::lock;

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

pub fn panicked(payload: Box<dyn Any + Send>) -> Result<(), Error> {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    Err(Error::new(ErrorCode::JobFailed, format!("it panicked: {}", text.unwrap_or("with no message"))))
}

type Filter = dyn FnMut(&Message) -> bool + Send;
type OnFailure = dyn FnMut(&Failure) + Send;

pub struct HandlerOptions {
    pub policy: JobPolicy,
    pub filter: Box<Filter>,
    pub on_failure: Box<OnFailure>,
    pub stopper: Stopper,
}

impl Default for HandlerOptions {
    fn default() -> Self {
        let (filter, on_failure) = (Box::new(|_: &Message| true), Box::new(|_: &Failure| {}));
        Self { policy: JobPolicy::new(), filter, on_failure, stopper: Stopper::new() }
    }
}

impl HandlerOptions {
    pub fn key_template(policy: JobPolicy, template: Template) -> JobPolicy {
        let template = Mutex::new(template);
        policy.sequence_key(move |message| lock(&template).render(message).map(Some))
    }

    pub fn id_template(policy: JobPolicy, template: Template) -> JobPolicy {
        let template = Mutex::new(template);
        policy.job_id(move |message| match lock(&template).render(message) {
            Ok(text) => String::from_utf8_lossy(&text).into(),
            Err(_) => message.id().to_string(),
        })
    }
}

impl fmt::Debug for HandlerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.policy.fmt(f)
    }
}

/// Defines methods that each pass their argument to the policy's method of the same name.
#[macro_export]
macro_rules! forward_to_policy {
    ($($(#[$doc:meta])* $name:ident($argument:ident: $type:ty) => $field:ident = $value:expr;)*) => {
        $(
            $(#[$doc])*
            #[must_use]
            pub fn $name(mut self, $argument: $type) -> Self {
                self.options.policy = self.options.policy.$name($argument);
                self
            }
        )*
    };
}

/// Defines a driver's `Debug` and settings for a `Handler` with a field `options`.
#[macro_export]
macro_rules! handler_methods {
    () => {
        use $crate::forward_to_policy;

        impl std::fmt::Debug for Handler {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple("Handler").field(&self.options).finish()
            }
        }

        impl Handler {
            $crate::jobs::job_settings!(forward_to_policy);

            /// Makes the [sequence key](Self::sequence_key) what Key_Shared routes by: the ordering key,
            /// or else the key. Messages with neither count as one key.
            #[must_use]
            pub fn ordered_by_key(mut self) -> Self {
                self.options.policy = self.options.policy.ordered_by_key();
                self
            }

            /// Jobs with an equal key run one at a time, in arrival order, and a slow key does not hold
            /// up the others. `None` leaves a job unordered. A panic fails the message without a job.
            #[must_use]
            pub fn sequence_key<K: AsRef<[u8]>>(
                mut self,
                key_of: impl Fn(&Message) -> Option<K> + Send + Sync + 'static,
            ) -> Self {
                self.options.policy = self.options.policy.sequence_key(move |message| Ok(key_of(message)));
                self
            }

            /// A [sequence key](Self::sequence_key) such as `{value.customer.id}`. Empty text is a key
            /// like any other. A value that cannot be decoded fails the message without a job.
            #[must_use]
            pub fn sequence_key_template(mut self, template: Template) -> Self {
                self.options.policy =
                    $crate::jobs::HandlerOptions::key_template(self.options.policy, template);
                self
            }

            /// Names each job after its first message, for the job itself, logs and errors. The default,
            /// also after a panic, is that message's id.
            #[must_use]
            pub fn job_id(mut self, id_of: impl Fn(&Message) -> String + Send + Sync + 'static) -> Self {
                self.options.policy = self.options.policy.job_id(id_of);
                self
            }

            /// A [job id](Self::job_id) such as `order-{key}`.
            #[must_use]
            pub fn job_id_template(mut self, template: Template) -> Self {
                self.options.policy =
                    $crate::jobs::HandlerOptions::id_template(self.options.policy, template);
                self
            }

            /// A message for which this is false, or panics, gets no job. It stays unacknowledged unless
            /// the closure settles it through an [`Acker`](crate::Acker). No job starts or ends meanwhile.
            #[must_use]
            pub fn filter(mut self, accepts: impl FnMut(&Message) -> bool + Send + 'static) -> Self {
                self.options.filter = Box::new(accepts);
                self
            }

            /// Is told of each failed job and each damaged entry, which are also logged through
            /// `tracing`. No job starts or ends meanwhile.
            #[must_use]
            pub fn on_failure(mut self, report: impl FnMut(&Failure) + Send + 'static) -> Self {
                self.options.on_failure = Box::new(report);
                self
            }

            /// A handle that ends the serving of this handler, even before it has begun.
            pub fn stopper(&self) -> Stopper {
                self.options.stopper.clone()
            }
        }
    };
}

/// Expands inside an `impl` of a `Job` whose field 0 is a [`Run`](super::Run).
#[macro_export]
macro_rules! job_methods {
    () => {
        /// Its id, which by default is that of its first message.
        pub fn id(&self) -> std::borrow::Cow<'_, str> {
            self.0.assignment().id()
        }

        /// The message that started it, or the first of its batch. The redelivery count includes retries in place.
        pub fn message(&self) -> &Message {
            &self.messages()[0]
        }

        /// Its batch, or its one message.
        pub fn messages(&self) -> &[Message] {
            self.0.assignment().messages()
        }

        /// Acknowledges the messages that it has so far, however it goes on to end. Returns whether that
        /// was in time, which it is not once the job is cancelled.
        pub fn ack(&self) -> bool {
            self.0.ack()
        }

        /// Whether its timeout or a stop's deadline has passed, so that its outcome no longer counts.
        pub fn is_cancelled(&self) -> bool {
            self.0.is_cancelled()
        }

        /// Ends the serving that it belongs to, as [`Stopper::stop`] does.
        pub fn stop_serving(&self, grace: std::time::Duration) {
            self.0.stop_serving(grace);
        }
    };
}
