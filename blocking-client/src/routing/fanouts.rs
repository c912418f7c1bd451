//! Fan-outs: durable fanout exchanges that hold a set of queues, and that routing never publishes through.

use super::cache::Freshness;
use super::listing::{Change, Scope, is_built_in};
use super::{FanoutName, QueueName, Routing, RoutingError, RoutingErrorKind, ToFanoutName, ToQueueName};
use crate::{Binding, Exchange, ReplyCode};

/// A fan-out and its queues, as they were listed.
///
/// ```
/// # let broker = harebell_testkit::Broker::new();
/// # let routing = harebell::routing::Routing::new(&broker.connect()?, broker)?;
/// routing.create_fanout("prices")?;
/// for fanout in routing.fanouts()? {
///     println!("{} has {} queues", fanout.name(), fanout.queues().len());
/// }
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fanout {
    name: FanoutName,
    queues: Vec<QueueName>,
}

impl Fanout {
    /// Its name.
    pub fn name(&self) -> &FanoutName {
        &self.name
    }

    /// The queues that are bound to it, in order.
    pub fn queues(&self) -> &[QueueName] {
        &self.queues
    }
}

/// What has a fan-out's name on the broker.
#[derive(PartialEq)]
enum Holder {
    Nothing,
    Fanout,
    OtherExchange,
}

impl Routing {
    /// Creates a fan-out, and says whether it had to. Another kind of exchange of that name is a
    /// [`Conflict`](RoutingErrorKind::Conflict).
    pub fn create_fanout(&self, fanout: impl ToFanoutName) -> Result<bool, RoutingError> {
        let fanout = fanout.to_fanout_name()?;
        let what = format!("can't create the fan-out {fanout:?}");
        let change = Change::FanoutCreated(fanout.clone());
        match self.holder(&fanout)? {
            Holder::Nothing => match self.make(&change, |channel| channel.declare_exchange(exchange(&fanout))) {
                Ok(()) => Ok(true),
                Err(cause) => Err(RoutingError::failed(what, cause)),
            },
            Holder::Fanout => {
                self.found(&change);
                Ok(false)
            }
            Holder::OtherExchange => {
                let why = if is_built_in(fanout.as_str()) {
                    "names that start with \"amq.\" are the broker's"
                } else {
                    "an exchange of that name exists, and is internal or not a durable fanout"
                };
                Err(RoutingError::new(RoutingErrorKind::Conflict, format!("{what}: {why}")))
            }
        }
    }

    /// Deletes a fan-out. While anything is bound to it, that is refused as [`InUse`](RoutingErrorKind::InUse).
    pub fn delete_fanout(&self, fanout: impl ToFanoutName) -> Result<(), RoutingError> {
        let fanout = self.require_fanout(fanout)?;
        self.make(&Change::FanoutDeleted(fanout.clone()), |channel| channel.delete_exchange_if_unused(fanout.as_str()))
            .map_err(|cause| match cause.reply_code() {
                Some(ReplyCode::PRECONDITION_FAILED) => self.in_use(&fanout),
                _ => RoutingError::failed(format!("can't delete the fan-out {fanout:?}"), cause),
            })
    }

    /// Adds a queue of any namespace to a fan-out, unless it is in it. Both must exist.
    pub fn bind(&self, fanout: impl ToFanoutName, queue: impl ToQueueName) -> Result<(), RoutingError> {
        let queue = self.queue_name(queue)?;
        let fanout = self.require_fanout(fanout)?;
        self.require_queue(&queue)?;
        self.make(&Change::Bound(fanout.clone(), queue.clone()), |channel| channel.bind(binding(&fanout, &queue)))
            .map_err(|cause| RoutingError::failed(format!("can't bind the queue {queue:?} to {fanout:?}"), cause))
    }

    /// Takes a queue out of a fan-out, if it is in it. Both must exist. Bindings that other programs made with a key
    /// go too.
    pub fn unbind(&self, fanout: impl ToFanoutName, queue: impl ToQueueName) -> Result<(), RoutingError> {
        let queue = self.queue_name(queue)?;
        let fanout = self.require_fanout(fanout)?;
        self.require_queue(&queue)?;
        let what = format!("can't unbind the queue {queue:?} from {fanout:?}");
        let unusual = || {
            self.look_up(&Scope::Fanout(fanout.clone()), Freshness::New, |listing| {
                let to_queue = listing.unusual_bindings.iter().filter(|bound| bound.destination() == queue.as_str());
                to_queue.cloned().collect::<Vec<_>>()
            })
        };
        let mut others = unusual()?;
        // The broker agrees to remove a binding that it does not have, and a directory may not give the exact types of
        // its arguments. So only another look tells whether those have gone.
        let with_arguments = |bound: &Binding| !bound.arguments().is_empty();
        if others.iter().any(with_arguments) {
            self.call(|channel| others.drain(..).try_for_each(|bound| channel.unbind(bound)))
                .map_err(|cause| RoutingError::failed(&what, cause))?;
            if unusual()?.iter().any(with_arguments) {
                let message = format!("{what}: another program bound it with arguments, and must unbind it");
                return Err(RoutingError::new(RoutingErrorKind::Conflict, message));
            }
        }
        others.push(binding(&fanout, &queue));
        let change = Change::Unbound(fanout.clone(), queue.clone());
        self.make(&change, |channel| others.into_iter().try_for_each(|bound| channel.unbind(bound)))
            .map_err(|cause| RoutingError::failed(what, cause))
    }

    /// Every fan-out with its queues, in order.
    pub fn fanouts(&self) -> Result<Vec<Fanout>, RoutingError> {
        self.look_up(&Scope::Fanouts, Freshness::recent(), |listing| {
            let fanouts = listing.fanouts.iter();
            fanouts
                .map(|(name, queues)| Fanout { name: name.clone(), queues: queues.iter().cloned().collect() })
                .collect()
        })
    }

    /// One fan-out with its queues.
    pub fn fanout(&self, fanout: impl ToFanoutName) -> Result<Fanout, RoutingError> {
        let name = fanout.to_fanout_name()?;
        Ok(Fanout { queues: self.members(&name)?, name })
    }

    /// The fan-outs that a queue is in, in order. The queue must exist.
    pub fn fanouts_of(&self, queue: impl ToQueueName) -> Result<Vec<FanoutName>, RoutingError> {
        let queue = self.queue_name(queue)?;
        self.require_queue(&queue)?;
        self.look_up(&Scope::Fanouts, Freshness::recent(), |listing| {
            listing.fanouts.iter().filter(|(_, queues)| queues.contains(&queue)).map(|(name, _)| name.clone()).collect()
        })
    }

    pub(super) fn members(&self, fanout: &FanoutName) -> Result<Vec<QueueName>, RoutingError> {
        let unless_empty =
            Freshness::RecentIf(|found: &Option<Vec<_>>| found.as_ref().is_some_and(|all| !all.is_empty()));
        self.look_up(&Scope::Fanout(fanout.clone()), unless_empty, |listing| listing.members(fanout))?
            .ok_or_else(|| RoutingError::missing_fanout(fanout))
    }

    fn require_fanout(&self, fanout: impl ToFanoutName) -> Result<FanoutName, RoutingError> {
        let fanout = fanout.to_fanout_name()?;
        if self.holder(&fanout)? == Holder::Fanout { Ok(fanout) } else { Err(RoutingError::missing_fanout(&fanout)) }
    }

    /// A passive declare does not tell an exchange's kind, but declaring it again is refused unless it is just like
    /// those made here. Only then is the directory needed, since a fan-out of another program's may have arguments.
    fn holder(&self, fanout: &FanoutName) -> Result<Holder, RoutingError> {
        if is_built_in(fanout.as_str()) {
            return Ok(Holder::OtherExchange);
        }
        let mut exists = false;
        let compared = self.call(|channel| {
            channel.inspect_exchange(fanout.as_str())?;
            exists = true;
            channel.declare_exchange(exchange(fanout))
        });
        let Err(cause) = compared else { return Ok(Holder::Fanout) };
        let is_listed = || {
            self.look_up(&Scope::Fanout(fanout.clone()), Freshness::New, |listing| listing.fanouts.contains_key(fanout))
        };
        match cause.reply_code() {
            Some(ReplyCode::NOT_FOUND) => Ok(Holder::Nothing),
            Some(ReplyCode::PRECONDITION_FAILED | ReplyCode::ACCESS_REFUSED) if exists => {
                Ok(if is_listed()? { Holder::Fanout } else { Holder::OtherExchange })
            }
            // Newer brokers want a permission even for a passive declare, whether or not the exchange exists.
            Some(ReplyCode::ACCESS_REFUSED) if is_listed().unwrap_or(false) => Ok(Holder::Fanout),
            _ => Err(RoutingError::failed(format!("can't look for the fan-out {fanout:?}"), cause)),
        }
    }
}

fn exchange(fanout: &FanoutName) -> Exchange {
    Exchange::fanout(fanout.as_str()).unrecorded()
}

fn binding(fanout: &FanoutName, queue: &QueueName) -> Binding {
    Binding::queue(queue, fanout.as_str()).unrecorded()
}
