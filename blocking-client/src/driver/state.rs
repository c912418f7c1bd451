//! All that lies under a connection's lock. It joins the session to the driver's parts, none of which knows another.

use std::net::SocketAddr;
use std::task::Waker;
use std::time::Instant;

use crossbeam_channel::Receiver;
use harebell_core::connection::Settings;
use harebell_core::session::{Answer, ConsumerKey, Epoch, Session, Signal, Task, Ticket};

use super::io::Io;
use super::link::{Input, Link};
use super::logging::Log;
use super::mailbox::Mailbox;
#[cfg(feature = "metrics")]
use super::metrics::{Meter, Snapshot};
use super::reader::Reader;
use super::role::ConnectionId;
use super::tasks::Tasks;
use super::waiters::{Awaited, FuturePlace, Place, Waiters};
use crate::sync::{self, PollerWaker};
use crate::transport::Transport;
use crate::{Event, Result, State};

pub(crate) struct DriverState {
    id: ConnectionId,
    session: Session,
    mailbox: Mailbox,
    waiters: Waiters,
    io: Io,
    tasks: Tasks,
    #[cfg(feature = "metrics")]
    meter: Meter,
    /// A command was given the time, and so may have set a timer or made a task. That is yet to be looked at.
    was_given_time: bool,
    /// One of the threads has panicked, so no wait may count on them.
    has_crashed: bool,
    ends: LinkEnds,
    /// From the last `update_secret`, for the logins to come.
    secret: Option<Vec<u8>>,
}

/// What is known of the two ends of the current link.
#[derive(Default)]
pub(crate) struct LinkEnds {
    pub(crate) local_address: Option<SocketAddr>,
    pub(crate) peer_address: Option<SocketAddr>,
    pub(crate) peer_certificate: Option<Vec<u8>>,
}

/// For handles and the supervisor.
impl DriverState {
    #[inline]
    pub(crate) fn session(&self) -> &Session {
        &self.session
    }

    /// For a command that takes no time, such as a publish or a settlement. Its output may be held back for a moment.
    #[inline]
    pub(crate) fn session_mut(&mut self) -> &mut Session {
        &mut self.session
    }

    /// Gives a command that takes the time. Its output is written at once.
    #[inline]
    pub(crate) fn command<T>(&mut self, command: impl FnOnce(&mut Session, Instant) -> T) -> T {
        self.was_given_time = true;
        command(&mut self.session, sync::now())
    }

    #[inline]
    pub(crate) fn mailbox(&mut self) -> &mut Mailbox {
        &mut self.mailbox
    }

    #[cfg(feature = "metrics")]
    #[inline]
    pub(crate) fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }

    #[inline]
    pub(crate) fn wake_a_receiver(&mut self, consumer: ConsumerKey) {
        self.mailbox.wake_a_receiver(consumer, &self.session, &mut self.waiters);
    }

    /// Has all who wait for a consumer look again, for a reason that the session does not know.
    pub(crate) fn wake_all_receivers(&mut self, consumer: ConsumerKey) {
        self.waiters.wake_all(Awaited::Delivery(consumer));
    }

    /// Whether recovery may be waiting for the current thread, which therefore must not wait for recovery.
    pub(crate) fn holds_up_recovery(&self) -> bool {
        self.tasks.may_wait_for(self.id.role_of_this_thread())
    }

    /// What it has yet to finish with the broker, in words that follow "a client".
    pub(crate) fn unfinished_work(&self) -> Option<&'static str> {
        self.session.unfinished_work().or(self.io.is_transferring().then_some("is reading or writing"))
    }

    pub(crate) fn link_ends(&self) -> &LinkEnds {
        &self.ends
    }

    pub(crate) fn secret(&self) -> Option<&[u8]> {
        self.secret.as_deref()
    }

    pub(crate) fn set_secret(&mut self, secret: &[u8]) {
        self.secret = Some(secret.to_vec());
    }

    pub(crate) fn has_hung_up(&self, epoch: Epoch) -> bool {
        self.tasks.has_hung_up(epoch)
    }

    /// It is ready once the transport of the latest link has been dropped.
    pub(crate) fn transport_dropped(&self) -> Option<Receiver<()>> {
        self.io.transport_dropped()
    }

    /// Begins to use a new link. It gives the transport back if the link is no longer wanted.
    pub(crate) fn link_up(
        &mut self,
        epoch: Epoch,
        transport: Box<dyn Transport>,
        ends: LinkEnds,
        settings: Settings,
        credentials_expire: Option<Instant>,
    ) -> Option<Box<dyn Transport>> {
        let now = sync::now();
        let lifetime = credentials_expire.map(|expires| expires.saturating_duration_since(now));
        if !self.session.link_up(epoch, settings, lifetime, now) {
            return Some(transport);
        }
        let (link, dropped) = Link::new(self.id, epoch, transport);
        self.io.install(link, dropped);
        self.ends = ends;
        None
    }
}

/// For the rest of the driver.
impl DriverState {
    pub(super) fn new(id: ConnectionId, session: Session, waker: PollerWaker, log: Log) -> DriverState {
        DriverState {
            id,
            session,
            mailbox: Mailbox::new(log),
            waiters: Waiters::default(),
            io: Io::new(waker),
            tasks: Tasks::default(),
            #[cfg(feature = "metrics")]
            meter: Meter::default(),
            was_given_time: false,
            has_crashed: false,
            ends: LinkEnds::default(),
            secret: None,
        }
    }

    #[inline]
    pub(super) fn io(&mut self) -> (&mut Io, &mut Session) {
        (&mut self.io, &mut self.session)
    }

    /// Does what a caller's commands have made due, and says whether it is to write.
    #[inline(always)]
    pub(super) fn follow_up(&mut self) -> bool {
        if self.was_given_time {
            return self.follow_up_timed();
        }
        self.resume_reading_if_due();
        self.io.must_write_after_command(&self.session)
    }

    /// The same, for a caller that is about to wait for the broker.
    pub(super) fn follow_up_before_waiting(&mut self) -> bool {
        let must_write = self.was_given_time && self.follow_up_timed();
        self.resume_reading_if_due();
        self.io.must_write_before_waiting(&self.session) || must_write
    }

    /// The same, for a caller that has not got what it awaited, and does not wait here any more.
    pub(super) fn follow_up_unmet(&mut self, awaited: Awaited) -> bool {
        self.io.reading().recall();
        if self.io.is_paused() && self.is_behind_input(awaited) {
            self.io.read_once_more();
        }
        match awaited {
            // It may go on to wait for a doorbell.
            Awaited::Delivery(_) | Awaited::Event => self.follow_up_before_waiting(),
            _ => self.follow_up(),
        }
    }

    #[inline(never)]
    fn follow_up_timed(&mut self) -> bool {
        self.was_given_time = false;
        self.wake_threads_if_due();
        self.resume_reading_if_due();
        self.io.can_write(&self.session)
    }

    /// A caller has given the session the time, which may have made a task or set a timer.
    fn wake_threads_if_due(&mut self) {
        self.pass_on_signals();
        self.wake_supervisor_if_due();
        self.io.watch_timer(self.session.poll_timeout());
    }

    /// Gives the reader to a caller that is about to wait, if it is to read for itself. If not, the I/O thread will.
    pub(super) fn lend_reader(&mut self, awaited: Awaited, deadline: Option<Instant>) -> Option<Box<Reader>> {
        let is_for_input = self.is_behind_input(awaited) && !matches!(awaited, Awaited::Admission | Awaited::Room);
        if is_for_input && !self.is_input_awaited() {
            return self.io.reading().lend(deadline, sync::now());
        }
        self.io.reading().recall();
        None
    }

    pub(super) fn give_reader_back(&mut self, reader: Box<Reader>) {
        self.wake_threads_if_due();
        self.io.reading().give_back(reader, sync::now());
    }

    pub(super) fn should_lay_reader_down(&self, now: Instant) -> bool {
        self.io.can_lay_reader_down(now) && !self.is_input_awaited()
    }

    fn is_input_awaited(&self) -> bool {
        !self.waiters.is_empty() || self.mailbox.has_listeners()
    }

    #[inline]
    fn resume_reading_if_due(&mut self) {
        if self.io.is_paused() && self.should_read() {
            self.io.resume_reading();
        }
    }

    /// Memory gives way to progress: whatever the application waits for may lie behind the deliveries.
    fn should_read(&self) -> bool {
        self.session.wants_input()
            || self.io.owes_a_read()
            || self
                .waiters
                .awaited()
                .chain(self.mailbox.awaited(&self.session))
                .any(|awaited| self.is_behind_input(awaited))
    }

    fn is_behind_input(&self, awaited: Awaited) -> bool {
        match awaited {
            Awaited::State | Awaited::Event => false,
            Awaited::Delivery(key) => !self.session.is_paused(key) && !self.session.is_readable(key),
            Awaited::Admission | Awaited::RoomInTurn(_) | Awaited::Room => true,
            Awaited::Answer(_) | Awaited::Outcome(..) | Awaited::Outcomes(_) => true,
        }
    }

    pub(super) fn add_waiter(&mut self, awaited: Awaited, waker: Waker) -> Place {
        self.waiters.add(awaited, waker)
    }

    pub(super) fn remove_waiter(&mut self, place: Place) {
        self.waiters.remove(place);
    }

    pub(super) fn place_for_future(&mut self, awaited: Awaited, deadline: Option<Instant>) -> FuturePlace {
        self.waiters.place_for_future(awaited, deadline)
    }

    /// The I/O thread reads for a future, and keeps its deadline.
    pub(super) fn add_future(&mut self, place: FuturePlace, waker: Waker) {
        self.waiters.add_future(place, waker);
        self.io.reading().recall();
        self.io.watch_timer(self.waiters.next_timer());
    }

    pub(super) fn remove_future(&mut self, place: FuturePlace) {
        self.waiters.remove_future(place);
    }

    /// A future has stopped waiting, and may have been the only one to be woken.
    pub(super) fn pass_on_wake_up(&mut self, awaited: Awaited) {
        if self.has_something_to_share(awaited) {
            self.waiters.wake_one(awaited);
        }
    }

    /// Whether this is something for which one waiter is woken at a time, and it is there.
    fn has_something_to_share(&self, awaited: Awaited) -> bool {
        match awaited {
            Awaited::Delivery(consumer) => self.session.is_readable(consumer),
            Awaited::RoomInTurn(_) => !self.session.are_buffers_full(),
            _ => false,
        }
    }

    fn wake_futures_if_due(&mut self, now: Instant) {
        self.waiters.wake_overdue(now);
        for awaited in self.waiters.take_rechecks(now) {
            if self.has_something_to_share(awaited) {
                self.waiters.wake_all(awaited);
            }
        }
    }

    /// Something has happened that could let a refused command through.
    pub(super) fn wake_for_admission(&mut self) {
        if !self.waiters.is_empty() {
            self.waiters.wake_all(Awaited::Admission);
            if !self.session.are_buffers_full() {
                self.waiters.wake_for_room();
            }
        }
    }

    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.session.has_signal() || self.waiters.has_due()
    }

    /// Passes the session's signals on, and gives whom they concern.
    pub(super) fn take_news(&mut self) -> Vec<Waker> {
        self.pass_on_signals();
        // Waking a future may have set a timer.
        self.io.watch_timer(self.waiters.next_timer());
        self.waiters.take_due()
    }

    fn pass_on_signals(&mut self) {
        while let Some(signal) = self.session.poll_signal() {
            #[cfg(feature = "metrics")]
            self.meter.note_signal(&signal);
            match signal {
                Signal::HangUp(epoch) => {
                    self.tasks.note_hang_up(epoch);
                    self.ends = LinkEnds::default();
                    self.io.hang_up(&mut self.session);
                    self.io.wake_thread();
                }
                Signal::Event(None, Event::StateChanged(ref change)) if change.to() == State::Closed => {
                    self.io.wake_thread();
                    self.mailbox.put(signal, &self.session, &mut self.waiters);
                }
                signal => self.mailbox.put(signal, &self.session, &mut self.waiters),
            }
        }
    }

    pub(super) fn take_answer(&mut self, ticket: Ticket) -> Option<Result<Answer>> {
        self.mailbox.take_answer(ticket)
    }

    /// Takes back a link that has been read, with what that gave.
    pub(super) fn handle_input(&mut self, link: Box<Link>, input: Option<Input>, now: Instant) {
        let epoch = link.epoch();
        let is_current = self.io.is_current(&link);
        if self.io.take_back(link, &mut self.session) {
            self.io.reading().recall();
        }
        match input {
            Some(Input::Bytes(bytes, certificate)) => {
                if is_current && certificate.is_some() {
                    self.ends.peer_certificate = certificate;
                }
                self.io.note_read();
                self.session.handle_input(epoch, bytes, now);
                self.wake_for_admission();
            }
            Some(Input::End(cause)) => self.session.handle_disconnect(epoch, cause, now),
            None => {}
        }
    }

    /// Fires the timers that are due, and plans the I/O thread's sleep. It says whether that thread is to go on.
    pub(super) fn advance(&mut self, now: Instant) -> bool {
        if self.session.poll_timeout().is_some_and(|timer| timer <= now) {
            self.session.handle_timeout(now);
            self.wake_for_admission();
        }
        self.pass_on_signals();
        self.wake_supervisor_if_due();
        self.wake_futures_if_due(now);
        let may_read = self.should_read();
        self.session.set_input_paused(!may_read);
        self.io.plan(may_read, self.session.poll_timeout().into_iter().chain(self.waiters.next_timer()).min());
        self.session.state() != State::Closed && !self.has_crashed
    }

    pub(super) fn note_io_thread_ended(&mut self) {
        self.io.hang_up(&mut self.session);
        self.io.reading().note_io_thread_ended();
        #[cfg(feature = "metrics")]
        self.meter.end();
        self.waiters.wake_everyone();
        self.wake_supervisor_if_due();
    }

    pub(super) fn has_io_thread_ended(&self) -> bool {
        self.io.has_thread_ended()
    }

    /// Gives the supervisor its next task. If there is none, it is woken when there is one.
    pub(super) fn poll_task(&mut self, has_hook: impl FnOnce(&Task) -> bool) -> Option<Task> {
        let task = self.session.poll_task();
        match &task {
            Some(task) => self.tasks.note_task(has_hook(task)),
            None => self.tasks.note_idle(sync::waker()),
        }
        task
    }

    fn wake_supervisor_if_due(&mut self) {
        if (self.session.has_task() || self.io.has_thread_ended())
            && let Some(waker) = self.tasks.take_waker()
        {
            self.waiters.wake_other(waker);
        }
    }

    pub(super) fn note_supervisor_ended(&mut self) {
        self.tasks.note_ended();
        self.waiters.wake_all(Awaited::State);
    }

    #[cfg(feature = "metrics")]
    pub(super) fn snapshot(&mut self, wants_times: bool) -> Snapshot {
        self.meter.snapshot(&self.session, wants_times)
    }

    pub(super) fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// One of the threads has panicked, and the session may never give its last events.
    pub(super) fn note_crash(&mut self) {
        self.has_crashed = true;
        self.mailbox.end_every_stream();
        self.waiters.wake_everyone();
        self.io.wake_thread();
    }

    pub(super) fn has_crashed(&self) -> bool {
        self.has_crashed
    }
}
