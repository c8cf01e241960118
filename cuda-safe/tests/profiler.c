// A profiler, as NVTX loads one: it writes what it is told to the file that PROFILER_LOG names.
// The numbers and the layout are those of NVTX's nvtxTypes.h.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

enum { CALLBACKS = 1, CORE = 1, CUDA = 2 };
enum { RANGE_START_A = 5, RANGE_END = 7, NAME_STREAM_W = 6 };

typedef void (*Function)(void);
typedef struct {
    size_t size;
    int (*get_functions)(int module, Function ***table, unsigned *count);
} Callbacks;

static FILE *out;

static uint64_t start(const char *name) {
    static uint64_t count;
    fprintf(out, "start %lu %s\n", (unsigned long)++count, name);
    return count;
}

static void end(uint64_t range) { fprintf(out, "end %lu\n", (unsigned long)range); }

static void name_stream(void *stream, const wchar_t *name) { fprintf(out, "stream %p %ls\n", stream, name); }

int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t)) {
    const Callbacks *callbacks = get_export_table(CALLBACKS);
    Function **core, **cuda;
    unsigned count;
    out = fopen(getenv("PROFILER_LOG"), "w");
    if (!out || !callbacks->get_functions(CORE, &core, &count) || !callbacks->get_functions(CUDA, &cuda, &count)) return 0;
    setbuf(out, NULL);
    *core[RANGE_START_A] = (Function)start;
    *core[RANGE_END] = (Function)end;
    *cuda[NAME_STREAM_W] = (Function)name_stream;
    return 1;
}
