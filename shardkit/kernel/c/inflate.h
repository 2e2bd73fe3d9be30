// Inflating several deflate streams at once.
//
// A photo's filtered rows are nearly all literals of a few bits, and runs of one byte. So one
// lookup gives a short run and then up to five literals, with no branch on which of them are there.
// Each lookup has to wait for the one before, so three streams take turns, as those of JPEGs do.
#pragma once

#include "buffer.h"

enum {
    STREAM_COUNT = 3,
    INFLATE_BITS = 11,
    LOOKUPS_PER_LOAD = 57 / INFLATE_BITS,
    MOST_LITERALS = 5,
    MOST_SHORT_RUN = 32,
    MOST_BYTES_PER_LOAD = LOOKUPS_PER_LOAD * (MOST_SHORT_RUN + 8),
    DEFLATED_PADDING = 32, // that a block's header or a match may read before the end is checked
    INFLATED_PADDING = 8,
    MOST_SYMBOLS = 288,
};

// What the next bits mean. If `bits` is 0, they begin a symbol that needs `inflate_slowly`.
typedef union {
    struct {
        uint8_t literals[MOST_LITERALS];
        uint8_t run;   // repeats of the byte before, which come ahead of the literals
        uint8_t bytes; // of the run and the literals
        uint8_t bits;
    };
    uint64_t word;
} phrase;

// A canonical Huffman code.
typedef struct {
    uint16_t counts[16];            // of each length
    uint16_t limits[16];            // for each length, the first 15-bit prefix beyond its codes
    int16_t first_index[16];        // of its symbols, less its first code
    uint16_t symbols[MOST_SYMBOLS]; // in the order of their codes
} prefix_code;

typedef struct {
    phrase phrases[1 << INFLATE_BITS];
    prefix_code lengths, distances; // the first also has the literals
    const uint8_t *deflated;
    size_t bit, end_bit;
    uint8_t *first, *out, *end; // one byte before `first` may be read
    // Takes the store of a run where there is none, since an aligned store is quicker.
    _Alignas(MOST_SHORT_RUN) uint8_t spare[MOST_SHORT_RUN];
    bool is_last_block, has_failed;
} inflater;

// Readies a raw stream to fill `out`. It need not end there. Once it has finished, `has_failed`
// tells whether it could not.
void start_inflating(inflater *stream, const uint8_t *deflated, size_t size, uint8_t *out,
                     size_t out_size);

// Takes one symbol of any kind. Returns false if the stream has finished.
bool inflate_slowly(inflater *stream);

ALWAYS_INLINE uint64_t bits_at(const uint8_t *deflated, size_t bit) {
    uint64_t word;
    memcpy(&word, deflated + bit / 8, sizeof word);
    return word >> bit % 8;
}

// With no branch, which compilers for x86 would put here and which no CPU could predict.
ALWAYS_INLINE uint8_t *either(size_t condition, uint8_t *if_so, uint8_t *if_not) {
#ifdef __x86_64__
    __asm__("test %1, %1\ncmovne %2, %0" : "+r"(if_not) : "r"(condition), "r"(if_so) : "cc");
    return if_not;
#else
    return condition ? if_so : if_not;
#endif
}

typedef uint8_t short_run __attribute__((vector_size(MOST_SHORT_RUN)));

// Runs until one of these streams needs `inflate_slowly`, as each does near its end, and returns
// its number.
ALWAYS_INLINE int take_phrases(inflater *const streams[], const int count) {
    const phrase *phrases[STREAM_COUNT];
    uint8_t *out[STREAM_COUNT];
    uint8_t *spare = streams[0]->spare;
    int stopped = 0;
    for (int n = 0; n < count; n++)
        phrases[n] = streams[n]->phrases, out[n] = streams[n]->out;
    for (;;) {
        uint64_t bits[STREAM_COUNT];
        UNROLLED
        for (int n = 0; n < count; n++) {
            const inflater *own = streams[n];
            if (own->bit + 64 > own->end_bit || own->end - out[n] < MOST_BYTES_PER_LOAD) {
                stopped = n;
                goto save;
            }
            bits[n] = bits_at(own->deflated, own->bit) | (uint64_t)1 << 63; // to count those taken
        }
        // A symbol that is no phrase takes no bits and gives no bytes, so it can wait for the end.
        size_t taken[STREAM_COUNT];
        UNROLLED
        for (int turn = 0; turn < LOOKUPS_PER_LOAD; turn++) {
            UNROLLED
            for (int n = 0; n < count; n++) {
                const phrase *found = &phrases[n][bits[n] % (1 << INFLATE_BITS)];
                const size_t run = found->run, bytes = found->bytes;
                const uint64_t literals = found->word;
                const short_run repeats = (short_run){0} + out[n][-1];
                bits[n] >>= (taken[n] = found->bits) & 63;
                memcpy(either(run, out[n], spare), &repeats, sizeof repeats);
                memcpy(out[n] + run, &literals, sizeof literals);
                out[n] += bytes;
            }
        }
        UNROLLED
        for (int n = 0; n < count; n++)
            streams[n]->bit += (size_t)__builtin_clzll(bits[n]);
        UNROLLED
        for (int n = 0; n < count; n++)
            if (__builtin_expect(!taken[n], 0)) {
                stopped = n;
                goto save;
            }
    }
save:
    for (int n = 0; n < count; n++)
        streams[n]->out = out[n];
    return stopped;
}

// Runs until one of these streams has finished, and returns its number.
// This is inlined once for each instruction set.
ALWAYS_INLINE int inflate_streams_inline(inflater *const streams[], int count) {
    for (;;) {
        int number =
            count < STREAM_COUNT ? take_phrases(streams, 1) : take_phrases(streams, STREAM_COUNT);
        if (!inflate_slowly(streams[number]))
            return number;
    }
}
