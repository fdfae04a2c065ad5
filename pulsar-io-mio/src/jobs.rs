//! Runs jobs on threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pulsar_io_common::jobs::{HandlerOptions, Supervision, Supervisor, Worker, conclude, panicked};

use crate::wait::{block_on, sleep, wait_until, with_waker};
use crate::{Consumer, Error, ErrorCode, Failure, JobResult, Message, Stopper, Template};

type Work = dyn Fn(&Job) -> Result<(), Error> + Send + Sync;

pulsar_io_common::define_handler! {
    /// ```no_run
    /// # use pulsar_io_mio::{Client, Handler, Message, Subscription};
    /// # fn bill(_: &Message) -> std::io::Result<()> { Ok(()) }
    /// let client = Client::connect("pulsar://localhost:6650")?;
    /// let mut consumer = client.subscribe(Subscription::shared("billing").topic("orders"))?;
    /// consumer.serve(Handler::new(|job| bill(job.message())).concurrency(16).ordered_by_key())?;
    /// # Ok::<(), pulsar_io_mio::Error>(())
    /// ```
}

impl Handler {
    /// A job that returns an error or panics has failed, and its messages run again later.
    pub fn new<R: JobResult>(work: impl Fn(&Job) -> R + Send + Sync + 'static) -> Self {
        Self { work: Arc::new(move |job| work(job).into_result()), options: HandlerOptions::default() }
    }
}

pulsar_io_common::define_job!();

impl Job {
    /// Waits for the next message with this job's sequence key, which then starts no job and is settled
    /// with this one. It gives `None` at the timeout, and at once without a key, once cancelled, and during a stop.
    pub fn recv_follow_up(&self, timeout: Duration) -> Option<Message> {
        block_on(self.0.follow_up(timeout))
    }

    /// Runs `act` when the job is [cancelled](Self::is_cancelled), perhaps on another thread, or at once
    /// if it already is. A thread cannot be killed, so this is where to interrupt what it waits for.
    pub fn on_cancel(&self, act: impl FnOnce() + Send + 'static) {
        self.0.on_cancel(act);
    }
}

impl Consumer {
    /// Runs a job for each message, on up to the handler's concurrency of threads, until the handler is
    /// [stopped](Handler::stopper) or the consumer is closed, at its end or has failed. It then waits for
    /// the broker to confirm the acks. The consumer stays open, and still has the messages that got no job.
    ///
    /// If the consumer has an end and a stop, a close or the idle time comes first, the result is the error
    /// [`Incomplete`](crate::ErrorCode::Incomplete). So it is when the idle time runs out during an outage.
    pub fn serve(&mut self, handler: Handler) -> Result<(), Error> {
        let served = supervise(Supervisor::new(&mut self.receiver, handler.options)?, handler.work);
        block_on(conclude(&self.receiver, served))
    }
}

fn supervise(mut supervisor: Supervisor, work: Arc<Work>) -> Result<(), Error> {
    loop {
        match with_waker(|waker| supervisor.poll(waker)) {
            Supervision::Spawn(worker) => {
                let work = work.clone();
                let thread = thread::Builder::new().name("pulsar-job".into());
                thread.spawn(move || run_jobs(worker, &*work)).map_err(|cause| {
                    Error::new(ErrorCode::Io, format!("cannot start a thread for a job: {cause}"))
                })?;
            }
            Supervision::Sleep(until) => sleep(until),
            Supervision::Finished(result) => return result,
        }
    }
}

fn run_jobs(mut worker: Worker, work: &Work) {
    while let Some(job) = wait_until(None, |waker| worker.poll_job(waker)).flatten().map(Job) {
        worker.end(&job.0, catch_unwind(AssertUnwindSafe(|| work(&job))).unwrap_or_else(panicked));
    }
}
