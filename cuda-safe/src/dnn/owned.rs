//! A library's object that queued work needs, such as a handle or a plan with kernels of its own.

use std::sync::Arc;

use crate::context::{Context, Cost, Release};
use crate::order::{self, Record, Resource};

/// Keeps `object` while graphs or queued work use it. It is then retired, since destroying it may
/// stall the GPU, and is dropped with the context current. It must hold no `Context`.
pub(super) fn resource(context: &Context, object: impl Send + Sync + 'static) -> Arc<dyn Resource> {
    let release = Release::dropping(Cost::Stall(0), object);
    order::resource(context, Record::default(), |context, uses| context.retire(uses, release))
}
