//! The checks of the operands that our own kernels take.

use super::DnnResult;
use super::error::invalid;
use super::shape::MAX;
use crate::order::{Access, Use};

/// An operand of rows, with the names that messages give it, its rows and their elements.
#[derive(Clone, Copy)]
pub(super) struct Rows(pub &'static str, pub [&'static str; 2], pub [usize; 2]);

impl Rows {
    /// Refuses a buffer of another length.
    pub(super) fn check(self, len: usize) -> DnnResult<()> {
        self.check_strided(None, len).map(drop)
    }

    /// Gives the elements from one row to the next. With a `stride`, the buffer may go on after the
    /// last row.
    pub(super) fn check_strided(self, stride: Option<usize>, len: usize) -> DnnResult<usize> {
        let Self(operand, [across, along], [rows, width]) = self;
        let step = stride.unwrap_or(width);
        for (name, size) in [(across, rows), (along, width), ("stride", step)] {
            if size > MAX {
                invalid!("the {operand}'s {name} must be at most {MAX}, not {size}");
            }
        }
        if step < width {
            invalid!("the {operand}'s stride is {step}, which is under its {along} of {width}");
        }
        let needed = match rows.min(width) {
            0 => 0,
            _ => (rows as u64 - 1) * step as u64 + width as u64,
        };
        if (len as u64) < needed || stride.is_none() && len as u64 != needed {
            invalid!(
                "the {operand} ({across} {rows}, {along} {width}, stride {step}) spans {needed} \
                 elements, and its buffer has {len}"
            );
        }
        Ok(step)
    }
}

/// Refuses an operand that doesn't have as many elements as `what` says.
pub(super) fn check_len(operand: &str, len: usize, (what, wanted): (&str, usize)) -> DnnResult<()> {
    if len != wanted {
        invalid!("the {operand} ({what}) has {wanted} elements, and its buffer {len}");
    }
    Ok(())
}

/// Refuses an operand that is written and shares memory with a later one. Borrows keep them apart,
/// except where one handle is mapped twice or a view is made raw.
pub(super) fn refuse_sharing(operands: &[(&str, Option<Use<'_>>)]) -> DnnResult<()> {
    for (place, (written, used)) in operands.iter().enumerate() {
        let Some(used) = used.filter(|used| used.access == Access::Write) else { continue };
        for (name, other) in &operands[place + 1..] {
            if other.is_some_and(|other| other.overlaps(&used)) {
                invalid!("the {written} shares memory with the {name}");
            }
        }
    }
    Ok(())
}
