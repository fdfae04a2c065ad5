//! The `Handler` and the `Job` of both drivers, so that their names and texts cannot drift apart.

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

/// Defines a driver's `Handler`, with this example, around the driver's own type `Work`.
#[macro_export]
macro_rules! define_handler {
    ($(#[$example:meta])*) => {
        use $crate::forward_to_policy;

        /// What to do with each message, and how many at once. By default jobs run one at a time, in
        /// arrival order.
        ///
        $(#[$example])*
        pub struct Handler {
            work: std::sync::Arc<Work>,
            options: $crate::jobs::HandlerOptions,
        }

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

            /// Jobs with an equal key run one at a time, in arrival order, also when one fails. A slow key
            /// does not hold up the others. `None` leaves a job unordered. A panic fails the message without a job.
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
                let key_of = move |message: &Message| template.render(message).map(Some);
                self.options.policy = self.options.policy.sequence_key(key_of);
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
            pub fn job_id_template(self, template: Template) -> Self {
                self.job_id(move |message| match template.render(message) {
                    Ok(text) => String::from_utf8_lossy(&text).into(),
                    Err(_) => message.id().to_string(),
                })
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

/// Defines a driver's `Job`, with the methods that do not wait.
#[macro_export]
macro_rules! define_job {
    () => {
        /// One run of a [`Handler`].
        #[derive(Debug)]
        pub struct Job($crate::jobs::Run);

        impl Job {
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

            /// Gives up on the messages that it has so far, and moves them to the dead-letter topic however it
            /// goes on to end. Fails without a [policy](crate::Subscription::dead_letter), and if the job is
            /// cancelled or has settled them.
            pub fn dead_letter(&self) -> Result<(), Error> {
                self.0.dead_letter()
            }

            /// Like [`dead_letter`](Self::dead_letter), to the [retry topic](crate::Subscription::retry), from
            /// which they come back after `delay`. Later messages of their key do not wait for them.
            pub fn retry_later(&self, delay: std::time::Duration) -> Result<(), Error> {
                self.0.retry_later(delay)
            }

            /// Whether its timeout or a stop's deadline has passed, so that its outcome no longer counts.
            pub fn is_cancelled(&self) -> bool {
                self.0.is_cancelled()
            }

            /// Ends the serving that it belongs to, as [`Stopper::stop`] does.
            pub fn stop_serving(&self, grace: std::time::Duration) {
                self.0.stop_serving(grace);
            }
        }
    };
}
