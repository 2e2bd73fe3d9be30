// The inner loops. Each exists twice, in portable.c and avx2.c, and both give the same integers.
#pragma once

#include "buffer.h"
#include "huffman.h"

#if defined(__x86_64__)
#define HAS_AVX2_ROUTINES 1
#endif

// Fractional bits. Between the passes and after them, samples are signed: 0 is mid-grey.
enum { WEIGHT_BITS = 14, BETWEEN_BITS = 8, LINE_BITS = 5 };

enum {
    LINE_MULTIPLE = 16, // lines of samples, and horizontal filters, are padded to this many outputs
    WIDE_TAPS = 16,     // a wide filter's taps are padded to a multiple of this
    MOST_NARROW_TAPS = 22,
};

// Down the rows, a filter of this few taps rounds each product, so that 16 bits hold the sum.
enum { MOST_SHORT_TAPS = 12, SHORT_WEIGHT_BITS = 15 + LINE_BITS - BETWEEN_BITS };

// Output `i` is the sum over `t` of `weights[i * taps + t]` times input `firsts[i] + t`.
typedef struct {
    int32_t *firsts;
    int16_t *weights;
    int64_t outputs;
    int64_t taps; // an even number
    bool wide;    // else any four neighbouring outputs begin within 12 inputs
} filter;

// A block's coefficients, in rows, and where its samples go.
typedef struct {
    const int16_t *coefficients;
    uint8_t *samples;
} block;

// JFIF's colour conversion, in 15 fractional bits. Red and blue also take their chroma once whole.
enum { RED_CR = 13173, GREEN_CB = -11277, GREEN_CR = -23401, BLUE_CB = 25297 };

// The inverse DCT to `side` samples is a matrix, in 13 fractional bits. These are the upper halves;
// the lower mirror them, with the odd columns negated. For 8 it is the product that libjpeg's
// accurate method computes, so the samples are the same. A smaller side averages its rows.
enum { FIRST_PASS_SHIFT = 11, SECOND_PASS_SHIFT = 18 };
static const int16_t INVERSE_DCT[9][4][8] = {
    [8] = {{8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
           {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
           {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
           {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363}},
    [4] = {{8192, 10498, 7568, 3687, 0, -2462, -3135, -2088},
           {8192, 4348, -7568, -8899, 0, 5947, 3135, -865}},
    [2] = {{8192, 7423, 0, -2606, 0, 1742, 0, -1476}},
    [1] = {{8192}},
};

typedef struct {
    // Without the inversions at either end.
    uint32_t (*crc32c)(uint32_t crc, const uint8_t *data, size_t size);
    int (*decode_symbols)(lanes *all);
    void (*inverse_dct)(const block *blocks, int count, const int16_t quantizers[64], int side,
                        int64_t stride);
    void (*split_rgb)(const uint8_t *pixels, int64_t width, uint8_t *const planes[3]);
    // May read 16 bytes beyond an input's taps. Rows of `out` are `columns->outputs` long.
    void (*filter_rows)(const uint8_t *samples, int64_t stride, int64_t rows, const filter *columns,
                        int16_t *out);
    // One line from `taps` rows, each `width` long.
    void (*blend_rows)(const int16_t *rows, int64_t width, const int16_t *weights, int64_t taps,
                       int16_t *line);
    void (*write_grey)(const int16_t *line, int64_t width, uint8_t *pixels);
    void (*write_rgb)(const int16_t *const lines[3], bool ycbcr, int64_t width, uint8_t *pixels);
} routines;

extern const routines PORTABLE;
void initialize_portable(void);

#ifdef HAS_AVX2_ROUTINES
extern const routines AVX2;
bool initialize_avx2(void); // false if this CPU cannot run them
#endif

const routines *routines_for(int code_path);
