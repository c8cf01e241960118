//! Attention in cuDNN: which releases have it, and what a plan is given to run.

mod graph;

use std::ffi::c_void;
use std::ptr;

use cuda_sys::CUdeviceptr;

pub(super) use graph::operations;

use super::graph::{Operation, Problem};
use super::{Cudnn, engine};
use crate::context::Context;
use crate::device::SmVersion;
use crate::dnn::attention::{Form, Rounded};
use crate::dnn::element::Type;
use crate::dnn::plan::{Each, Operands, pointer};
use crate::dnn::queue::{Candidates, Queue};
use crate::dnn::{CudnnStatus, DnnError, DnnResult};

/// The tensors that are not virtual.
#[derive(Clone, Copy)]
enum Id {
    Output,
    Query,
    Key,
    Value,
    QueryLengths,
    KeyLengths,
    OutputOffsets,
    QueryOffsets,
    KeyOffsets,
    ValueOffsets,
    KeyTable,
    ValueTable,
    Scale,
    Hidden,
    Window,
    FirstVirtual,
}

/// What an attention has besides its operands. cuDNN reads the numbers on the host, as it queues.
#[derive(Clone, Copy)]
pub(in crate::dnn) struct AttentionArguments {
    shape: Rounded,
    scale: f32,
    /// The score of a key that a query doesn't see.
    hidden: f32,
    window: i32,
}

impl AttentionArguments {
    pub(in crate::dnn) fn new(shape: Rounded, scale: f32, window: i32) -> Self {
        Self { shape, scale, hidden: f32::NEG_INFINITY, window }
    }

    /// The id and the address of each of the graph's tensors. Some are addresses in `self`.
    pub(super) fn bindings(
        &self,
        operands: Each<CUdeviceptr>,
    ) -> impl Iterator<Item = (i64, *mut c_void)> {
        let [output, query, key, value, scratch] = operands.map(pointer);
        let (Rounded { form, causal, has_window, run, .. }, at) = (self.shape, self.shape.places());
        let (in_scratch, is_ragged) =
            (|place| scratch.wrapping_byte_add(place as usize), form == Form::Ragged);
        let all = [
            (Id::Output, true, output),
            (Id::Query, true, if form == Form::Decode { in_scratch(at.queries) } else { query }),
            (Id::Key, true, key),
            (Id::Value, true, value),
            (Id::QueryLengths, form != Form::Exact, in_scratch(at.query_lengths)),
            (Id::KeyLengths, form != Form::Exact, in_scratch(at.key_lengths)),
            (Id::OutputOffsets, is_ragged, in_scratch(at.output_offsets)),
            (Id::QueryOffsets, is_ragged, in_scratch(at.query_offsets)),
            (Id::KeyOffsets, is_ragged && run.is_none(), in_scratch(at.key_offsets)),
            (Id::ValueOffsets, is_ragged && run.is_none(), in_scratch(at.key_offsets)),
            (Id::KeyTable, run.is_some(), in_scratch(at.table)),
            (Id::ValueTable, run.is_some(), in_scratch(at.table)),
            (Id::Scale, true, on_host(&self.scale)),
            (Id::Hidden, causal || form != Form::Exact, on_host(&self.hidden)),
            (Id::Window, has_window, on_host(&self.window)),
        ];
        all.into_iter().filter(|tensor| tensor.1).map(|(id, _, at)| (id as i64, at))
    }
}

fn on_host<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

impl Cudnn {
    /// Refuses a GPU or a release that lacks this form of attention, and says what has it.
    pub(in crate::dnn) fn admit_attention(
        &mut self,
        context: &Context,
        gpu: SmVersion,
        form: Form,
    ) -> DnnResult<()> {
        let refuse = |message| {
            let (status, call) = (CudnnStatus::NotSupported, "cudnnGetVersion");
            Err(DnnError::Cudnn { status, call, message, last_error: String::new() })
        };
        if gpu.major < 8 {
            return refuse(format!(
                "attention needs a GPU from Ampere (sm_80) on, and this is {gpu}"
            ));
        }
        let found = self.session(context)?.version;
        let (least, what) = match (gpu.major, form) {
            (8, Form::Exact | Form::Ragged) => {
                (91801, "before Hopper, attention of several queries")
            }
            _ => (91400, "attention"),
        };
        if found < least {
            let [least, found] = [least, found].map(|number| {
                format!("{}.{}.{}", number / 10000, number / 100 % 100, number % 100)
            });
            return refuse(format!("{what} needs cuDNN {least} or later, and this is {found}"));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The operands are the output, the query, the key, the value and any scratch memory, each at a
    /// multiple of 16 bytes. The shape, with what the scratch memory holds, is inside them.
    pub(in crate::dnn) unsafe fn attend(
        &mut self,
        queue: &mut Queue,
        element: Type,
        operands: Operands<'_>,
        arguments: AttentionArguments,
    ) -> DnnResult<()> {
        let session = self.session(queue.stream.context())?;
        let operation = Operation::Attention(arguments.shape);
        let problem = Problem { operation, element, alignments: [None; 5] };
        // None may be timed: that fills every operand with a pattern, the offsets included.
        let candidates = || {
            let Candidates { suggested, fallbacks, none } =
                engine::candidates(session, problem, true)?;
            let fallbacks = Box::new(suggested.chain(fallbacks));
            Ok(Candidates { suggested: Box::new(std::iter::empty()), fallbacks, none })
        };
        // SAFETY: the caller vouches for the operands.
        unsafe { queue.run((&mut self.plans, problem), operands, Some(arguments), candidates) }
    }
}
