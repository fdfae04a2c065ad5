//! Runs jobs in tasks.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use pulsar_io_common::jobs::{HandlerOptions, Run, Supervision, Supervisor, Worker, conclude, panicked};

use crate::alarm::Alarm;
use crate::{Consumer, Error, Failure, JobResult, Message, Stopper, Template};

type Work = dyn Fn(Job) -> Pin<Box<dyn Future<Output = Result<(), Error>> + Send>> + Send + Sync;

pulsar_io_common::define_handler! {
    /// ```no_run
    /// # use pulsar_io_tokio::{Consumer, Error, Handler, Message};
    /// # async fn bill(_: &Message) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(mut consumer: Consumer) -> Result<(), Error> {
    /// let handler = Handler::new(|job| async move { bill(job.message()).await });
    /// consumer.serve(handler.concurrency(200).ordered_by_key()).await
    /// # }
    /// ```
}

impl Handler {
    /// A job that returns an error or panics has failed, and its messages run again later. The future of a
    /// job that is cancelled is dropped.
    pub fn new<F>(work: impl Fn(Job) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: JobResult> + Send + 'static,
    {
        let work: Arc<Work> = Arc::new(move |job| {
            let future = work(job);
            Box::pin(async { future.await.into_result() })
        });
        Self { work, options: HandlerOptions::default() }
    }
}

pulsar_io_common::define_job!();

impl Job {
    /// The next message with this job's sequence key, which then starts no job and is settled with this
    /// one. It gives `None` at the timeout, and at once without a key or during a stop. It is cancel-safe.
    pub async fn recv_follow_up(&self, timeout: Duration) -> Option<Message> {
        self.0.follow_up(timeout).await
    }
}

impl Consumer {
    /// Runs a job for each message, in up to the handler's concurrency of tasks, until the handler is
    /// [stopped](Handler::stopper) or the consumer is closed, at its end or has failed. It then waits for
    /// the broker to confirm the acks. The consumer stays open, and still has the messages that got no job.
    ///
    /// If the consumer has an end and a stop, a close or the idle time comes first, the result is the error
    /// [`Incomplete`](crate::ErrorCode::Incomplete). So it is when the idle time runs out during an outage.
    ///
    /// Dropping the future is a stop with no grace.
    pub async fn serve(&mut self, handler: Handler) -> Result<(), Error> {
        let served = supervise(Supervisor::new(&mut self.receiver, handler.options)?, handler.work).await;
        conclude(&self.receiver, served).await
    }
}

async fn supervise(mut supervisor: Supervisor, work: Arc<Work>) -> Result<(), Error> {
    let mut alarm = Alarm::default();
    poll_fn(|cx| {
        loop {
            match supervisor.poll(cx.waker()) {
                Supervision::Spawn(worker) => drop(tokio::spawn(run_jobs(worker, work.clone()))),
                Supervision::Sleep(until) => {
                    alarm.wake_by(until, cx);
                    return Poll::Pending;
                }
                Supervision::Finished(result) => return Poll::Ready(result),
            }
        }
    })
    .await
}

async fn run_jobs(mut worker: Worker, work: Arc<Work>) {
    while let Some(run) = poll_fn(|cx| worker.poll_job(cx.waker())).await {
        tokio::task::coop::consume_budget().await;
        let result = run_job(&run, &*work).await;
        worker.end(&run, result);
    }
}

/// The outcome of a cancelled job does not count.
async fn run_job(run: &Run, work: &Work) -> Result<(), Error> {
    let mut job = pin!(Some(async { work(Job(run.clone())).await }));
    poll_fn(|cx| {
        // Dropping the future runs the application's code too, and that may panic as well.
        let step = || match job.as_mut().as_pin_mut().map(|job| job.poll(cx)) {
            Some(Poll::Ready(result)) => Poll::Ready(result),
            _ => run.poll_cancelled(cx.waker()).map(|()| job.set(None)).map(Ok),
        };
        catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|payload| Poll::Ready(panicked(payload)))
    })
    .await
}
