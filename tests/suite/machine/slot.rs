//! Memory of any kind, beside what it must hold.

use cuda_safe::prelude::*;
use cuda_safe::{Mapping, Part, VirtualBuffer};

pub const LEN: usize = 96;

pub enum Memory {
    Device(DeviceBuffer<u32>),
    Pinned(PinnedBuffer<u32>),
    /// Each shares its buffer with other slots.
    Part(Part<u32>),
    PinnedPart(Part<u32>),
    Mapped(Mapping),
    Elastic(VirtualBuffer<u32>),
}

/// Some memory, and what it must hold once its work has run.
pub struct Slot {
    pub memory: Memory,
    pub model: Vec<u32>,
}

impl Slot {
    pub fn view(&self) -> CudaResult<View<'_, u32>> {
        match &self.memory {
            Memory::Device(buffer) => Ok(buffer.as_view()),
            Memory::Pinned(buffer) => Ok(buffer.as_view()),
            Memory::Part(part) | Memory::PinnedPart(part) => Ok(part.as_view()),
            Memory::Mapped(mapping) => mapping.cast()?.into_slice(..LEN),
            Memory::Elastic(buffer) => buffer.slice(..LEN),
        }
    }

    pub fn view_mut(&mut self) -> CudaResult<ViewMut<'_, u32>> {
        match &mut self.memory {
            Memory::Device(buffer) => Ok(buffer.as_view_mut()),
            Memory::Pinned(buffer) => Ok(buffer.as_view_mut()),
            Memory::Part(part) | Memory::PinnedPart(part) => Ok(part.as_view_mut()),
            Memory::Mapped(mapping) => mapping.cast_mut()?.into_slice(..LEN),
            Memory::Elastic(buffer) => buffer.slice_mut(..LEN),
        }
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.memory, Memory::Pinned(_) | Memory::PinnedPart(_))
    }

    pub fn check(&self) -> CudaResult<()> {
        let view = self.view()?;
        let values = if self.is_pinned() { view.read()?.to_vec() } else { view.to_vec()? };
        assert!(values == self.model, "a slot holds {values:?}, not {:?}", self.model);
        Ok(())
    }
}
