// What goes before and after cuDNN's attention. A row of blocks takes a sequence. Strides and head
// sizes are in packs of 16 bytes.

constexpr long long ELEMENTS_IN_A_PACK = 8;

struct Shape {
    unsigned batch, queries, heads, head_size;
    unsigned query_sequence, query_token, query_head;
    // Without a page table, each sequence is one page.
    unsigned pages, page_size, columns, key_page, key_token;
    unsigned is_causal, is_decoding;
    // When decoding, the most keys that the query sees.
    unsigned window;
    // The width of the table that cuDNN reads, and the keys that follow each entry.
    unsigned entries, run;
};

struct Places {
    unsigned long long query_lengths, key_lengths, output_offsets, query_offsets, key_offsets;
    unsigned long long table, queries;
};

// Says where the queries that see a key are, and their keys. Sequences beyond the batch are empty.
// Whatever the lengths and the page table hold, all that it names is inside the operands.
__global__ void dnn_attention_start(char *scratch, const uint4 *query, const unsigned *query_lengths,
                                    const unsigned *key_lengths, const unsigned *page_table,
                                    Shape s, Places at) {
    unsigned sequence = blockIdx.y, thread = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned threads = gridDim.x * blockDim.x, token_size = s.heads * s.head_size;
    unsigned end = 0, keys = 0;
    if (sequence < s.batch) {
        end = query_lengths ? min(query_lengths[sequence], s.queries) : s.queries;
        keys = min(key_lengths ? key_lengths[sequence] : ~0u, s.columns * s.page_size);
    }
    unsigned queries = s.is_causal || keys == 0 ? min(end, keys) : end;
    unsigned first_query = end - queries, first_key = keys - min(keys, s.window);
    keys = queries ? keys - first_key : 0;

    if (thread == 0) {
        ((unsigned *)(scratch + at.query_lengths))[sequence] = queries;
        ((unsigned *)(scratch + at.key_lengths))[sequence] = keys;
        auto set = [&](unsigned long long place, unsigned packs) {
            long long *offsets = (long long *)(scratch + place);
            offsets[sequence] = queries ? packs * ELEMENTS_IN_A_PACK : 0;
            if (sequence == 0) offsets[gridDim.y] = 0;
        };
        set(at.output_offsets, (sequence * s.queries + first_query) * token_size);
        set(at.query_offsets, sequence * s.query_sequence + first_query * s.query_token);
        set(at.key_offsets, sequence * s.key_page);
    }

    // Entries beyond the keys repeat the last, so an engine that reads ahead stays in the sequence.
    unsigned *table = (unsigned *)(scratch + at.table) + (size_t)sequence * s.entries;
    for (unsigned entry = thread; entry < s.entries; entry += threads) {
        unsigned offset = 0;
        if (keys) {
            unsigned key = first_key + min(entry, (keys - 1) / s.run) * s.run, page = sequence;
            if (page_table) {
                page = min(page_table[(size_t)sequence * s.columns + key / s.page_size], s.pages - 1);
            }
            offset = page * s.key_page + key % s.page_size * s.key_token;
        }
        table[entry] = offset;
    }

    uint4 *copy = (uint4 *)(scratch + at.queries) + (size_t)sequence * token_size;
    for (unsigned pack = thread; s.is_decoding && pack < token_size; pack += threads) {
        unsigned head = pack / s.head_size, rest = pack % s.head_size;
        copy[pack] = sequence < s.batch ? query[sequence * s.query_sequence + head * s.query_head + rest]
                                        : uint4{};
    }
}

// Zeroes the outputs that cuDNN was not asked for. Given `results`, it copies the others from there.
__global__ void dnn_attention_end(uint4 *output, const uint4 *results, const char *scratch, Shape s,
                                  Places at) {
    unsigned sequence = blockIdx.y, token_size = s.heads * s.head_size;
    unsigned size = s.queries * token_size, start = sequence * size;
    unsigned done = ((const unsigned *)(scratch + at.query_lengths))[sequence] * token_size;
    unsigned first = ((const long long *)(scratch + at.output_offsets))[sequence] / ELEMENTS_IN_A_PACK;
    unsigned skipped = results ? 0 : done;
    for (unsigned step = blockIdx.x * blockDim.x + threadIdx.x; step < size - skipped;
         step += gridDim.x * blockDim.x) {
        unsigned pack = start + step < first ? start + step : start + step + skipped;
        output[pack] = results && done ? results[pack] : uint4{};
    }
}

struct Layout {
    unsigned tokens, heads, head_size, sequence, token, head;
};

// Copies each sequence's tokens, as far as any length, to where they have no gaps.
__global__ void dnn_attention_repack(uint4 *to, const uint4 *from, const unsigned *lengths, Layout s) {
    unsigned sequence = blockIdx.y, token_size = s.heads * s.head_size;
    unsigned packs = min(lengths ? lengths[sequence] : ~0u, s.tokens) * token_size;
    to += sequence * s.tokens * token_size;
    from += sequence * s.sequence;
    for (unsigned pack = blockIdx.x * blockDim.x + threadIdx.x; pack < packs; pack += gridDim.x * blockDim.x) {
        unsigned head = pack / s.head_size;
        to[pack] = from[head / s.heads * s.token + head % s.heads * s.head + pack % s.head_size];
    }
}
