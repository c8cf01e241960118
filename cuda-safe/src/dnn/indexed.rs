//! Copies of rows that are chosen by indices in device memory.

use bytemuck::Pod;

use super::kernels::{COPY_ROWS, packed, shared_out};
use super::operand::{Rows, check_len, refuse_sharing};
use super::{BlasHandle, DnnHandle, DnnResult};
use crate::memory::{Buffer, BufferMut};
use crate::order::Use;

/// The shape of a [gather](DnnHandle::gather) or a [scatter](DnnHandle::scatter): a list of rows, and a
/// table in which each has an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct IndexedRows {
    rows: usize,
    table_rows: usize,
    width: usize,
    stride: Option<usize>,
    table_stride: Option<usize>,
}

impl IndexedRows {
    /// The list has `rows` rows and as many indices, and the table `table_rows`, all of `width`.
    pub fn new(rows: usize, table_rows: usize, width: usize) -> Self {
        Self { rows, table_rows, width, stride: None, table_stride: None }
    }

    /// The elements from one row of the list to the next. Its buffer may then go on after the last.
    /// By default there are no gaps.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride: Some(stride), ..self }
    }

    /// The same, for the table.
    pub fn table_stride(self, stride: usize) -> Self {
        Self { table_stride: Some(stride), ..self }
    }
}

impl DnnHandle {
    /// Queues `output[i] = table[indices[i]]` for each row, which looks up embeddings. An index outside
    /// the table gives zeros.
    #[doc(alias = "embedding", alias = "index_select")]
    pub fn gather<T: Pod>(
        &mut self,
        shape: &IndexedRows,
        output: &mut impl BufferMut<Elem = T>,
        table: &impl Buffer<Elem = T>,
        indices: &impl Buffer<Elem = i32>,
    ) -> DnnResult<()> {
        self.copy_rows(shape, false, (output, table), indices).map_err(|error| error.during(shape))
    }

    /// Queues `table[indices[i]] = input[i]` for each row, which appends to a KV cache. An index outside
    /// the table, such as −1, is skipped. Rows with the same index leave a mix of their bytes.
    #[doc(alias = "index_copy")]
    pub fn scatter<T: Pod>(
        &mut self,
        shape: &IndexedRows,
        table: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
        indices: &impl Buffer<Elem = i32>,
    ) -> DnnResult<()> {
        self.copy_rows(shape, true, (table, input), indices).map_err(|error| error.during(shape))
    }

    fn copy_rows<T: Pod>(
        &mut self,
        &IndexedRows { rows, table_rows, width, stride, table_stride }: &IndexedRows,
        scatters: bool,
        (output, input): (&mut impl BufferMut<Elem = T>, &impl Buffer<Elem = T>),
        indices: &impl Buffer<Elem = i32>,
    ) -> DnnResult<()> {
        let list =
            |name, len| Rows(name, ["rows", "width"], [rows, width]).check_strided(stride, len);
        let table = Rows("table", ["rows", "width"], [table_rows, width]);
        let [output_stride, input_stride] = match scatters {
            true => [table.check_strided(table_stride, output.len())?, list("input", input.len())?],
            false => {
                [list("output", output.len())?, table.check_strided(table_stride, input.len())?]
            }
        };
        check_len("list of indices", indices.len(), ("rows", rows))?;
        if [rows, width, size_of::<T>(), output.len()].contains(&0) {
            return Ok(());
        }
        let (output, input, indices) = (Use::write(output), Use::read(input), Use::read(indices));
        refuse_sharing(&[
            ("output", Some(output)),
            ("input", Some(input)),
            ("indices", Some(indices)),
        ])?;
        let BlasHandle { kernels, queue, .. } = &mut self.blas;
        let kernel = kernels.get(queue.stream.context(), COPY_ROWS, &[])?;
        let launch = shared_out(rows, width * size_of::<T>(), packed::<u8>());
        let [width, to, from] =
            [width, output_stride, input_stride].map(|len| len as u64 * size_of::<T>() as u64);
        let shape = [rows as u64, width, to, from, table_rows as u64];
        let args = (output, input, indices, i32::from(scatters), shape);
        // SAFETY: the kernel touches the list's rows and indices, and only rows that the table has.
        Ok(unsafe { queue.stream.launch(kernel, launch, args) }?)
    }
}
