//! Tells our own middleware from the application's, and checks that a handler's middleware can work together.
//!
//! Ours is known by its type, so [`Middleware`] has no method that only this crate should call or implement.

use std::any::{Any, type_name};
use std::sync::Arc;

use super::breaker::CircuitBreaker;
use super::chain::{BuiltIn, Layer, Middleware, Placement};
use super::deduplicate::Deduplicate;
use super::delayed::DelayedRetry;
use super::poison::PoisonQueue;
use super::rate_limit::RateLimit;

pub(crate) fn layer<M: Middleware>(middleware: M) -> Layer {
    fn downcast<B: BuiltIn>(any: &Arc<dyn Any + Send + Sync>) -> Option<Arc<dyn BuiltIn>> {
        Some(Arc::clone(any).downcast::<B>().ok()?)
    }

    let middleware = Arc::new(middleware);
    let any: Arc<dyn Any + Send + Sync> = middleware.clone();
    let casts = [
        downcast::<CircuitBreaker>,
        downcast::<Deduplicate>,
        downcast::<DelayedRetry>,
        downcast::<PoisonQueue>,
        downcast::<RateLimit>,
    ];
    let built_in = casts.iter().find_map(|cast| cast(&any));
    // The paths of ours lead through private modules.
    let path = type_name::<M>();
    let type_name = path.rsplit_once("::").filter(|_| built_in.is_some()).map_or(path, |(_, name)| name);
    Layer { type_name, built_in, middleware }
}

pub(crate) fn built_ins(layers: &[Layer]) -> impl Iterator<Item = &dyn BuiltIn> {
    layers.iter().filter_map(|layer| layer.built_in.as_deref())
}

/// Gives the name of the first that can't work, and the rest of a sentence on why. The outermost comes first.
pub(crate) fn find_misfit(
    layers: &[Layer],
    is_ordered_by_key: bool,
    has_batches: bool,
) -> Option<(&'static str, &'static str)> {
    layers.iter().enumerate().find_map(|(place, layer)| {
        let is_round_mover = built_ins(&layers[place + 1..]).any(BuiltIn::moves_failures);
        let why = match &layer.built_in {
            Some(built_in) => built_in.check(Placement { is_ordered_by_key, has_batches, is_round_mover }).err(),
            None => (has_batches && !layer.middleware.works_on_batches()).then_some(
                "would see each message of a batch only after the handler: if that suits it, say so in its \
                 `works_on_batches`",
            ),
        };
        Some((layer.type_name, why?))
    })
}
