//! Finding out, for `consume --until-empty`, that nothing more is on its way. AMQP never says so, and a broker that is
//! silent may only be slow. So the broker is asked, on the consumer's own channel, where the answer comes after the
//! deliveries that were sent before it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use harebell::{Channel, Connection, DeclaredQueue, ErrorKind, StreamOffset, Subscription};

/// How often the broker is asked.
const INTERVAL: Duration = Duration::from_millis(100);
/// How long the queue must stay empty where messages could still be on their way within the broker.
const LONG_WAIT: Duration = Duration::from_secs(2);
/// Signals are not seen while the command waits for an answer. One that comes too late is asked for again.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct UntilEmpty {
    channel: Channel,
    queue: String,
    /// `None` unless the queue is a stream.
    offset: Option<StreamOffset>,
    received: u64,
    /// How many deliveries the broker's counts have promised. Other consumers may take some, or they may expire.
    expected: u64,
    /// Deliveries may have come twice since then, so their number proves nothing.
    has_lost_link: bool,
    last_asked: Instant,
    /// Since when every answer was that nothing is left.
    empty_since: Option<Instant>,
    /// Since when nothing was delivered although more was to come, and the count then.
    stalled_since: Option<(Instant, u32)>,
    longest_stall: Duration,
}

impl UntilEmpty {
    /// Call it before consuming on `channel`.
    pub(super) fn new(
        connection: &Connection,
        channel: &Channel,
        queue: &str,
        offset: Option<StreamOffset>,
        longest_stall: Duration,
    ) -> Result<UntilEmpty> {
        let found = channel.inspect_queue(queue).with_context(|| format!("can't count the messages of {queue:?}"))?;
        ensure!(
            offset.is_some() || !is_stream(connection, queue)?,
            "{queue:?} is a stream, so --until-empty needs --offset: `--offset first` reads all of it"
        );
        Ok(UntilEmpty {
            channel: channel.with_timeout(ANSWER_TIMEOUT),
            queue: queue.into(),
            offset,
            received: 0,
            expected: found.message_count().into(),
            has_lost_link: false,
            last_asked: Instant::now(),
            empty_since: None,
            stalled_since: None,
            longest_stall,
        })
    }

    pub(super) fn note_delivery(&mut self) {
        self.received += 1;
        self.stalled_since = None;
        // A stream sends more only as its deliveries are acked.
        if self.offset.is_some() {
            self.empty_since = None;
        }
    }

    pub(super) fn note_lost_link(&mut self) {
        self.has_lost_link = true;
        self.stalled_since = None;
        self.empty_since = None;
    }

    pub(super) fn until_next_question(&self) -> Duration {
        INTERVAL.saturating_sub(self.last_asked.elapsed())
    }

    /// Says whether the queue is empty, apart from deliveries that have arrived during this call. Call it when all
    /// earlier ones have been written, and a stream's have been acked.
    pub(super) fn ask(&mut self) -> Result<bool> {
        let answer = self.channel.inspect_queue(self.queue.as_str());
        self.last_asked = Instant::now();
        let wait = match answer {
            Ok(found) => {
                let wait = self.wait_after(&found);
                self.check_progress(wait.is_none().then(|| found.message_count()))?;
                wait
            }
            Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::LinkLost) => None,
            Err(error) => return Err(error).with_context(|| format!("can't count the messages of {:?}", self.queue)),
        };
        self.empty_since = wait.and(self.empty_since.or(Some(self.last_asked)));
        Ok(self.empty_since.zip(wait).is_some_and(|(since, wait)| since.elapsed() >= wait))
    }

    /// `ready` is the queue's count, if more is to come. Another consumer that lowers it is making progress too.
    fn check_progress(&mut self, ready: Option<u32>) -> Result<()> {
        let earlier = self.stalled_since.take();
        let Some(ready) = ready else { return Ok(()) };
        let since = earlier.filter(|&(_, before)| ready >= before).map_or(self.last_asked, |(since, _)| since);
        self.stalled_since = Some((since, ready));
        ensure!(
            since.elapsed() < self.longest_stall,
            "gave up after {:?} (--timeout): {:?} is not known to be empty, and delivers nothing. It may have a single \
             active consumer, or no leader",
            self.longest_stall,
            self.queue
        );
        Ok(())
    }

    /// For how long such answers must go on, or `None` if this one shows that more is to come.
    fn wait_after(&mut self, found: &DeclaredQueue) -> Option<Duration> {
        let ready = u64::from(found.message_count());
        let (has_more, is_sure) = match self.offset {
            // A stream's count lags by seconds. Its first delivery comes some time after the consumer starts, and each
            // later one as soon as the prefetch allows.
            Some(offset) => {
                let starts_at_a_message = matches!(offset, StreamOffset::First | StreamOffset::Last) && ready > 0;
                (starts_at_a_message && self.received == 0, self.received > 0)
            }
            // A quorum queue with no leader answers with no messages and no consumers. Its deliveries can come from
            // another replica than its counts do, and so can come after them.
            None => {
                self.expected = self.expected.max(self.received + ready);
                (ready > 0 || found.consumer_count() == 0, self.received >= self.expected)
            }
        };
        match (has_more, is_sure && !self.has_lost_link) {
            (true, _) => None,
            (false, true) if self.offset.is_some() => Some(Duration::ZERO),
            (false, true) => Some(INTERVAL),
            (false, false) => Some(LONG_WAIT),
        }
    }
}

/// Only a stream takes a consumer with an offset. Other brokers, and older ones, might ignore it and deliver.
fn is_stream(connection: &Connection, queue: &str) -> Result<bool> {
    let server = connection.server();
    if server.product() != Some("RabbitMQ") || server.is_rabbitmq_before((3, 10)) {
        return Ok(false);
    }
    let at_the_end = Subscription::new(queue).prefetch(1).stream_offset(StreamOffset::Next);
    Ok(connection.unconfirmed_channel()?.consume(at_the_end).is_ok())
}
