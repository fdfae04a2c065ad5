//! A handler's settings, apart from the work that it does.

use std::fmt;

use pulsar_core::{Failure, JobPolicy, Message};

use super::Stopper;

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

impl fmt::Debug for HandlerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.policy.fmt(f)
    }
}
