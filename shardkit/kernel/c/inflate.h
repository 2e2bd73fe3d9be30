// Inflating several deflate streams at once.
//
// A photo's filtered rows are nearly all literals of a few bits, and runs of one byte. So one
// lookup gives a short run and then up to five literals, with no branch on which of them are there.
// Each lookup has to wait for the one before, so two streams take turns, as those of JPEGs do.
#pragma once

#include "buffer.h"

enum {
    STREAM_COUNT = 2,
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
        uint8_t literal_count;
        uint8_t run; // repeats of the byte before, which come ahead of the literals
        uint8_t bits;
    };
    uint64_t word;
} phrase;

// A canonical Huffman code.
typedef struct {
    uint16_t counts[16];            // of each length
    uint16_t symbols[MOST_SYMBOLS]; // in the order of their codes
} prefix_code;

typedef struct {
    phrase phrases[1 << INFLATE_BITS];
    prefix_code lengths, distances; // the first also has the literals
    const uint8_t *deflated;
    size_t bit, end_bit;
    uint8_t *first, *out, *end; // one byte before `first` may be read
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

// Runs until one of these streams needs `inflate_slowly`, as each does near its end, and returns
// its number.
ALWAYS_INLINE int take_phrases(inflater *const streams[], const int count) {
    size_t at[STREAM_COUNT];
    uint8_t *out[STREAM_COUNT];
    inflater *own[STREAM_COUNT];
    int stopped = 0;
    for (int n = 0; n < count; n++)
        own[n] = streams[n], at[n] = own[n]->bit, out[n] = own[n]->out;
    for (;;) {
        uint64_t bits[STREAM_COUNT];
        UNROLLED
        for (int n = 0; n < count; n++) {
            if (at[n] + 64 > own[n]->end_bit || own[n]->end - out[n] < MOST_BYTES_PER_LOAD) {
                stopped = n;
                goto save;
            }
            bits[n] = bits_at(own[n]->deflated, at[n]);
        }
        UNROLLED
        for (int turn = 0; turn < LOOKUPS_PER_LOAD; turn++) {
            UNROLLED
            for (int n = 0; n < count; n++) {
                const phrase *found = &own[n]->phrases[bits[n] % (1 << INFLATE_BITS)];
                const size_t taken = found->bits, run = found->run, more = found->literal_count;
                const uint64_t literals = found->word;
                if (__builtin_expect(!taken, 0)) {
                    stopped = n;
                    goto save;
                }
                bits[n] >>= taken & 63;
                at[n] += taken;
                memset(out[n], out[n][-1], MOST_SHORT_RUN);
                memcpy(out[n] + run, &literals, sizeof literals);
                out[n] += run + more;
            }
        }
    }
save:
    for (int n = 0; n < count; n++)
        own[n]->bit = at[n], own[n]->out = out[n];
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
