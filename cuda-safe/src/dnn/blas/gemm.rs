//! The shape of a matrix product, and its checks.

use bytemuck::Pod;

use crate::dnn::error::invalid;
use crate::dnn::shape::{Dense, positive};
use crate::dnn::{DnnResult, Epilogue};
use crate::memory::Buffer;

/// Which elements of a matrix are next to each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Order {
    /// Those of a row, as in C and PyTorch.
    #[default]
    RowMajor,
    /// Those of a column, as in Fortran and BLAS.
    ColumnMajor,
}

/// The shape of a [matrix product](super::BlasHandle::gemm). Each triple is for A, B and C.
///
/// A buffer must have just its matrices' elements, unless leading dimensions or strides are given:
/// it may then go on after them.
///
/// ```
/// use cuda_safe::dnn::Gemm;
///
/// // For each of 12 heads, 128 queries by 128 keys, which lie side by side in rows of 12 × 64.
/// let scores = Gemm::new(128, 128, 64)
///     .transpose_b(true)
///     .alpha(0.125)
///     .leading_dimensions([768, 768, 128])
///     .batch(12)
///     .batch_strides([64, 64, 128 * 128]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) order: Order,
    transposed: [bool; 2],
    leading: Option<[usize; 3]>,
    pub(super) batch: usize,
    strides: Option<[usize; 3]>,
    pub(super) alpha: f64,
    pub(super) beta: f64,
    pub(super) tf32: bool,
}

/// A matrix as it lies in memory: lines, each a row or a column, of elements next to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Matrix {
    pub(super) lines: usize,
    pub(super) line_len: usize,
    pub(super) leading: usize,
    /// It is 0 in a batch of one.
    pub(super) stride: usize,
    pub(super) transposed: bool,
}

impl Gemm {
    /// C is `m × n`, A is `m × k`, and B is `k × n`.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        let (order, transposed, leading, strides) = (Order::default(), [false; 2], None, None);
        Self {
            m,
            n,
            k,
            order,
            transposed,
            leading,
            batch: 1,
            strides,
            alpha: 1.0,
            beta: 0.0,
            tf32: false,
        }
    }

    /// The order of all three matrices. The default is row-major.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// A's buffer has its transpose, which is `k × m`.
    pub fn transpose_a(self, transposed: bool) -> Self {
        Self { transposed: [transposed, self.transposed[1]], ..self }
    }

    /// B's buffer has its transpose, which is `n × k`.
    pub fn transpose_b(self, transposed: bool) -> Self {
        Self { transposed: [self.transposed[0], transposed], ..self }
    }

    /// The elements from one stored row to the next, or column in column-major. By default there
    /// are no gaps.
    pub fn leading_dimensions(self, leading: [usize; 3]) -> Self {
        Self { leading: Some(leading), ..self }
    }

    /// Makes it this many products, which share any bias.
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// The elements from one matrix of a batch to the next. An input with 0 is used for every
    /// product. By default each matrix follows the last line of the one before.
    pub fn batch_strides(self, strides: [usize; 3]) -> Self {
        Self { strides: Some(strides), ..self }
    }

    /// What the product is multiplied by. The default is 1.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// How much of C's old value is added. With the default of 0, that value is not read.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// Lets `f32` inputs be rounded to 10 bits of mantissa, for tensor cores. The default is no.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// A, B and C, which fit buffers of these lengths, or `None` if there is nothing to compute.
    pub(super) fn check<T: Pod>(
        &self,
        [a, b, c]: [usize; 3],
        epilogue: &Epilogue<'_, T>,
    ) -> DnnResult<Option<[Matrix; 3]>> {
        let (m, n, k) = (("m", self.m), ("n", self.n), ("k", self.k));
        for (name, size) in [m, n, k, ("batch", self.batch)] {
            positive(name, size.max(1))?;
        }
        let matrices = [
            self.matrix(0, "A", [m, k], a)?,
            self.matrix(1, "B", [k, n], b)?,
            self.matrix(2, "C", [m, n], c)?,
        ];
        if let Some(bias) = &epilogue.bias {
            let (name, size) = if self.order == Order::RowMajor { n } else { m };
            Dense("bias", [name], [size]).check(bias.len())?;
        }
        if let Some(residual) = &epilogue.residual {
            self.matrix(2, "the residual", [m, n], residual.len())?;
            if self.beta != 0.0 {
                invalid!("with a residual, beta must be 0: the residual is added in place of C");
            }
        }
        if [self.m, self.n, self.batch].contains(&0) {
            return Ok(None);
        }
        self.refuse_overlap(matrices[2])?;
        Ok(Some(matrices))
    }

    fn matrix(
        &self,
        index: usize,
        name: &str,
        [rows, columns]: [(&str, usize); 2],
        len: usize,
    ) -> DnnResult<Matrix> {
        let transposed = self.transposed.get(index) == Some(&true);
        let by_rows = (self.order == Order::RowMajor) != transposed;
        let ((across, lines), (along, line_len)) =
            if by_rows { (rows, columns) } else { (columns, rows) };
        let leading = self.leading.map_or(line_len, |leading| leading[index]);
        positive(format_args!("the leading dimension of {name}"), leading.max(1))?;
        if leading < line_len {
            invalid!(
                "the leading dimension of {name} is {leading}, which is under {along} = {line_len}"
            );
        }
        let stride = self.strides.map_or(lines * leading, |strides| strides[index]);
        let stride = if self.batch > 1 { stride } else { 0 };
        let needed = match [lines, line_len, self.batch].contains(&0) {
            true => 0,
            false => {
                (self.batch - 1) as u128 * stride as u128
                    + ((lines - 1) * leading + line_len) as u128
            }
        };
        let is_packed = self.leading.is_none() && self.strides.is_none();
        if (len as u128) < needed || is_packed && len as u128 != needed {
            invalid!(
                "{name} ({across} {lines}, {along} {line_len}, leading dimension {leading}, batch {}, \
                 stride {stride}) spans {needed} elements, and its buffer has {len}",
                self.batch
            );
        }
        Ok(Matrix { lines, line_len, leading, stride, transposed })
    }

    /// The batch's outputs must follow each other, or lie side by side within each line.
    fn refuse_overlap(
        &self,
        Matrix { lines, line_len, leading, stride, .. }: Matrix,
    ) -> DnnResult<()> {
        let follow = stride >= (lines - 1) * leading + line_len;
        let side_by_side = stride >= line_len && (self.batch - 1) * stride + line_len <= leading;
        if self.batch > 1 && !follow && !side_by_side {
            invalid!("with a batch stride of {stride}, the matrices of C may overlap each other");
        }
        Ok(())
    }
}
