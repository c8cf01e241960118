//! A library's objects that queued work needs: its handles, and plans with kernels of their own.

use std::mem;
use std::sync::{Arc, Mutex};

use super::DnnResult;
use crate::context::{Context, Cost, RawContext, Release};
use crate::order::{self, Record, Resource};
use crate::util::{Handle, lock};

/// Keeps `object` while graphs or queued work use it. It is then retired, since destroying it may
/// stall the GPU, and is dropped with the context current. It must hold no `Context`.
pub(super) fn resource(context: &Context, object: impl Send + Sync + 'static) -> Arc<dyn Resource> {
    retiring(context, Release::dropping(Cost::Stall(0), object))
}

fn retiring(context: &Context, release: Release) -> Arc<dyn Resource> {
    order::resource(context, Record::default(), |context, uses| context.retire(uses, release))
}

/// A context's handles of one library. Destroying one waits for the whole context, which ruins any
/// thread's capture, so they are reused until the context ends and nothing else holds this.
pub(super) struct Handles<T: 'static> {
    context: Arc<RawContext>,
    idle: Mutex<Vec<Made<T>>>,
}

/// A handle, and what destroys it when it is dropped.
type Made<T> = (Handle<T>, Box<dyn Send + Sync>);

impl<T> Handles<T> {
    pub(super) fn of(context: &Context) -> &Arc<Self> {
        context.locals().get().unwrap_or_else(|| {
            let (context_raw, idle) = (Arc::clone(context.raw()), Mutex::default());
            context.locals().insert(Arc::new(Self { context: context_raw, idle }))
        })
    }

    /// An idle handle, or a new one. It is the caller's while the resource or its work lasts.
    pub(super) fn lend(
        context: &Context,
        create: impl FnOnce() -> DnnResult<Made<T>>,
    ) -> DnnResult<(Handle<T>, Arc<dyn Resource>)> {
        context.collect(order::Effort::Some);
        let handles = Arc::clone(Self::of(context));
        let idle = lock(&handles.idle).pop();
        let made = idle.map_or_else(create, Ok)?;
        let raw = made.0;
        let give_back = Release::once(Cost::Nothing, move || lock(&handles.idle).push(made));
        Ok((raw, retiring(context, give_back)))
    }
}

impl<T> Drop for Handles<T> {
    fn drop(&mut self) {
        let all = mem::take(&mut *lock(&self.idle));
        self.context.on_drop("destroying a library's handles", move |_| {
            drop(all);
            Ok(())
        });
    }
}
