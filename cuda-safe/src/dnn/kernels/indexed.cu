#include "packs.h"

// The sizes are in bytes. `table_rows` is of the operand that the indices are into.
struct Rows { u64 rows, width, output_stride, input_stride, table_rows; };

// An index outside the table gathers zeros, and scatters nothing.
__global__ void dnn_copy_rows(char *output, const char *input, const int *indices, int scatters, Rows shape) {
    bool is_aligned = aligned(output, input, shape.output_stride, shape.input_stride);
    share_out<16>(shape.rows, shape.width, is_aligned, [&](auto count, u64 row, u64 column) {
        typedef Bits<char, decltype(count)::value> Piece;
        int index = indices[row];
        bool is_inside = index >= 0 && u64(index) < shape.table_rows;
        if (scatters && !is_inside) return;
        u64 from = scatters ? row : index, to = scatters ? index : row;
        Piece piece = {};
        if (is_inside) piece = *(const Piece *)(input + from * shape.input_stride + column);
        *(Piece *)(output + to * shape.output_stride + column) = piece;
    });
}
