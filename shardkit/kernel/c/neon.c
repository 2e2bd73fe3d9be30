// The routines for 64-bit Arm CPUs, all of which have NEON and nearly all the CRC instructions.
#include "routines.h"

#ifdef HAS_NEON_ROUTINES
#include <arm_neon.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

#include "crc.h"

// In assembly, because compilers disagree on how one function asks for an extension.
static inline uint64_t add_word(uint64_t crc, uint64_t word) {
    __asm__(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
}

static inline uint32_t add_byte(uint32_t crc, uint8_t byte) {
    __asm__(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"((uint32_t)byte));
    return crc;
}

static uint32_t crc32c(uint32_t start, const uint8_t *data, size_t size) {
    return crc32c_inline(start, data, size, add_word, add_byte);
}

// These two have no vector code, and the portable routines use all that Arm offers them.
static int decode_symbols(lanes *all) {
    return PORTABLE.decode_symbols(all);
}

static int inflate_streams(inflater *const streams[], int count) {
    return PORTABLE.inflate_streams(streams, count);
}

// Each of 16 bytes gains those before it in three or four doubling steps, and then the last pixel.
ALWAYS_INLINE void add_left_by(uint8_t *bytes, int64_t count, bool is_rgb) {
    static const uint8_t RGB[16] = {13, 14, 15, 13, 14, 15, 13, 14, 15, 13, 14, 15, 13, 14, 15, 13};
    const uint8x16_t last_pixel = is_rgb ? vld1q_u8(RGB) : vdupq_n_u8(15), zero = vdupq_n_u8(0);
    uint8x16_t sums = zero;
    int64_t n = 0;
    for (; n + 16 <= count; n += 16) {
        uint8x16_t own = vld1q_u8(bytes + n);
        own = vaddq_u8(own, is_rgb ? vextq_u8(zero, own, 13) : vextq_u8(zero, own, 15));
        own = vaddq_u8(own, is_rgb ? vextq_u8(zero, own, 10) : vextq_u8(zero, own, 14));
        own = vaddq_u8(own, is_rgb ? vextq_u8(zero, own, 4) : vextq_u8(zero, own, 12));
        own = is_rgb ? own : vaddq_u8(own, vextq_u8(zero, own, 8));
        vst1q_u8(bytes + n, sums = vaddq_u8(own, vqtbl1q_u8(sums, last_pixel)));
    }
    add_left_from(bytes, n, count, is_rgb ? 3 : 1);
}

static void add_left(uint8_t *bytes, int64_t count, int64_t channels) {
    if (channels == 3)
        add_left_by(bytes, count, true);
    else
        add_left_by(bytes, count, false);
}

// The inverse DCT, of one block at a time.

ALWAYS_INLINE int16x4_t half_of(int16x8_t row, bool is_right) {
    return is_right ? vget_high_s16(row) : vget_low_s16(row);
}

// The sums of the even and of the odd frequencies of four columns, for the upper half of the rows.
ALWAYS_INLINE void sum_four(const int16x8_t rows[8], bool is_right, int side, int32x4_t even[4],
                            int32x4_t odd[4]) {
    const int half = side / 2;
    int16x4_t in[8];
    UNROLLED
    for (int n = 0; n < 8; n++)
        in[n] = half_of(rows[n], is_right);
    UNROLLED
    for (int row = 0; row < (half + 1) / 2; row++) {
        const int16x8_t basis = vld1q_s16(INVERSE_DCT[side][row]);
        int32x4_t outer = vmlal_laneq_s16(vmull_laneq_s16(in[0], basis, 0), in[4], basis, 4);
        int32x4_t inner = vmlal_laneq_s16(vmull_laneq_s16(in[2], basis, 2), in[6], basis, 6);
        even[half - 1 - row] = vsubq_s32(outer, inner);
        even[row] = vaddq_s32(outer, inner);
    }
    UNROLLED
    for (int row = 0; row < half; row++) {
        const int16x8_t basis = vld1q_s16(INVERSE_DCT[side][row]);
        odd[row] = vmlal_laneq_s16(vmull_laneq_s16(in[1], basis, 1), in[3], basis, 3);
        odd[row] = vmlal_laneq_s16(vmlal_laneq_s16(odd[row], in[5], basis, 5), in[7], basis, 7);
    }
}

// The second pass keeps the upper 16 bits, and leaves the rest of its shift to `to_samples`.
ALWAYS_INLINE int16x4_t narrowed(int32x4_t even, int32x4_t odd, bool is_lower, bool is_first) {
    if (is_first)
        return vqrshrn_n_s32(is_lower ? vsubq_s32(even, odd) : vaddq_s32(even, odd),
                             FIRST_PASS_SHIFT);
    return is_lower ? vsubhn_s32(even, odd) : vaddhn_s32(even, odd);
}

// Replaces the first `side` rows with the transform of the columns, and the others with zeros.
ALWAYS_INLINE void transform_columns(int16x8_t rows[8], int side, bool is_first) {
    int32x4_t even[2][4], odd[2][4];
    sum_four(rows, false, side, even[0], odd[0]);
    sum_four(rows, true, side, even[1], odd[1]);
    const int right = is_first || side > 4; // the second pass has only `side` columns
    UNROLLED
    for (int row = 0; row < 8; row++) {
        const bool is_lower = row >= side / 2;
        const int n = is_lower ? side - 1 - row : row;
        rows[row] = row >= side
                        ? vdupq_n_s16(0)
                        : vcombine_s16(narrowed(even[0][n], odd[0][n], is_lower, is_first),
                                       narrowed(even[right][n], odd[right][n], is_lower, is_first));
    }
}

// Three rounds of interleaving row n with row n + 4.
ALWAYS_INLINE void transpose(int16x8_t rows[8]) {
    UNROLLED
    for (int round = 0; round < 3; round++) {
        int16x8_t mixed[8];
        UNROLLED
        for (int n = 0; n < 4; n++) {
            mixed[2 * n] = vzip1q_s16(rows[n], rows[n + 4]);
            mixed[2 * n + 1] = vzip2q_s16(rows[n], rows[n + 4]);
        }
        UNROLLED
        for (int n = 0; n < 8; n++)
            rows[n] = mixed[n];
    }
}

ALWAYS_INLINE uint8x16_t from_signed(int8x8_t first, int8x8_t second) {
    return veorq_u8(vreinterpretq_u8_s8(vcombine_s8(first, second)), vdupq_n_u8(128));
}

ALWAYS_INLINE uint8x16_t to_samples(int16x8_t first, int16x8_t second) {
    return from_signed(vqrshrn_n_s16(first, SECOND_PASS_SHIFT - 16),
                       vqrshrn_n_s16(second, SECOND_PASS_SHIFT - 16));
}

ALWAYS_INLINE void inverse_dct_to(const block *blocks, int count, const int16_t quantizers[64],
                                  int side, int64_t stride) {
    for (const block *one = blocks; one < blocks + count; one++) {
        int16x8_t rows[8];
        UNROLLED
        for (int row = 0; row < 8; row++)
            rows[row] =
                vmulq_s16(vld1q_s16(one->coefficients + 8 * row), vld1q_s16(quantizers + 8 * row));
        transform_columns(rows, side, true);
        transpose(rows);
        transform_columns(rows, side, false);
        transpose(rows);
        uint8_t *samples = one->samples;
        UNROLLED
        for (int row = 0; row < side; row += 2) {
            uint64x2_t both = vreinterpretq_u64_u8(to_samples(rows[row], rows[row + 1]));
            uint64_t upper = vgetq_lane_u64(both, 0), lower = vgetq_lane_u64(both, 1);
            memcpy(samples + row * stride, &upper, (size_t)side);
            memcpy(samples + (row + 1) * stride, &lower, (size_t)side);
        }
    }
}

static void inverse_dct(const block *blocks, int count, const int16_t quantizers[64], int side,
                        int64_t stride) {
    if (side == 8)
        inverse_dct_to(blocks, count, quantizers, 8, stride);
    else if (side == 4)
        inverse_dct_to(blocks, count, quantizers, 4, stride);
    else if (side == 2)
        inverse_dct_to(blocks, count, quantizers, 2, stride);
    else
        PORTABLE.inverse_dct(blocks, count, quantizers, side, stride);
}

// Pixels, 16 at a time. A row's last 16 overlap those before, and a shorter row goes to plain C.

static void split_rgb(const uint8_t *pixels, int64_t width, uint8_t *const planes[3]) {
    if (width < 16) {
        PORTABLE.split_rgb(pixels, width, planes);
        return;
    }
    uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    for (int64_t next = 0; next < width; next += 16) {
        int64_t x = smaller(next, width - 16);
        uint8x16x3_t channels = vld3q_u8(pixels + 3 * x);
        vst1q_u8(red + x, channels.val[0]);
        vst1q_u8(green + x, channels.val[1]);
        vst1q_u8(blue + x, channels.val[2]);
    }
}

ALWAYS_INLINE uint8x16_t to_pixels(int16x8_t first, int16x8_t second) {
    return from_signed(vqrshrn_n_s16(first, LINE_BITS), vqrshrn_n_s16(second, LINE_BITS));
}

static void write_grey(const int16_t *line, int64_t width, uint8_t *pixels) {
    if (width < 16) {
        PORTABLE.write_grey(line, width, pixels);
        return;
    }
    for (int64_t next = 0; next < width; next += 16) {
        int64_t x = smaller(next, width - 16);
        vst1q_u8(pixels + x, to_pixels(vld1q_s16(line + x), vld1q_s16(line + x + 8)));
    }
}

ALWAYS_INLINE int16x8_t plus_times(int16x8_t sum, int16x8_t value, int16_t factor) {
    return vaddq_s16(sum, vqrdmulhq_n_s16(value, factor));
}

ALWAYS_INLINE void load_rgb(const int16_t *const lines[3], bool ycbcr, int64_t x,
                            int16x8_t rgb[3]) {
    int16x8_t y = vld1q_s16(lines[0] + x), cb = vld1q_s16(lines[1] + x);
    int16x8_t cr = vld1q_s16(lines[2] + x);
    rgb[0] = ycbcr ? plus_times(vaddq_s16(y, cr), cr, RED_CR) : y;
    rgb[1] = ycbcr ? plus_times(plus_times(y, cb, GREEN_CB), cr, GREEN_CR) : cb;
    rgb[2] = ycbcr ? plus_times(vaddq_s16(y, cb), cb, BLUE_CB) : cr;
}

ALWAYS_INLINE void write_rgb_from(const int16_t *const given[3], bool ycbcr, int64_t width,
                                  uint8_t *pixels) {
    const int16_t *const lines[3] = {given[0], given[1], given[2]};
    for (int64_t next = 0; next < width; next += 16) {
        int64_t x = smaller(next, width - 16);
        int16x8_t first[3], second[3];
        load_rgb(lines, ycbcr, x, first);
        load_rgb(lines, ycbcr, x + 8, second);
        uint8x16x3_t channels = {{to_pixels(first[0], second[0]), to_pixels(first[1], second[1]),
                                  to_pixels(first[2], second[2])}};
        vst3q_u8(pixels + 3 * x, channels);
    }
}

static void write_rgb(const int16_t *const lines[3], bool ycbcr, int64_t width, uint8_t *pixels) {
    if (width < 16)
        PORTABLE.write_rgb(lines, ycbcr, width, pixels);
    else if (ycbcr)
        write_rgb_from(lines, true, width, pixels);
    else
        write_rgb_from(lines, false, width, pixels);
}

// Filters.

ALWAYS_INLINE void plus_tap(int32x4_t sums[2], int16x8_t values, int16x8_t weights) {
    sums[0] = vmlal_s16(sums[0], vget_low_s16(values), vget_low_s16(weights));
    sums[1] = vmlal_high_s16(sums[1], values, weights);
}

// Eight outputs take two taps each from one load of 32 bytes.
ALWAYS_INLINE void filter_narrow(const uint8_t *samples, int64_t stride, int64_t rows,
                                 const filter *columns, int64_t taps, int16_t *out) {
    const int64_t outputs = columns->outputs;
    for (int64_t x = 0; x < outputs; x += 8) {
        const int32_t *firsts = columns->firsts + x;
        const int64_t start = smaller(firsts[0], firsts[7]);
        uint16_t places[8]; // an upper byte that is out of range picks a zero
        int16_t weights[MOST_NARROW_TAPS][8];
        for (int n = 0; n < 8; n++) {
            places[n] = (uint16_t)(0x8000 + firsts[n] - start);
            for (int64_t tap = 0; tap < taps; tap++)
                weights[tap][n] = columns->weights[(x + n) * taps + tap];
        }
        const uint16x8_t own = vld1q_u16(places);
        const uint8x16_t picks[2] = {vreinterpretq_u8_u16(own),
                                     vreinterpretq_u8_u16(vaddq_u16(own, vdupq_n_u16(1)))};
        const uint8_t *row = samples + start;
        for (int16_t *to = out + x; to < out + rows * outputs; to += outputs, row += stride) {
            int32x4_t sums[2] = {vdupq_n_s32(ROW_OFFSET), vdupq_n_s32(ROW_OFFSET)};
            for (int64_t tap = 0; tap < taps; tap += 2) {
                uint8x16x2_t bytes = vld1q_u8_x2(row + tap);
                UNROLLED
                for (int n = 0; n < 2; n++)
                    plus_tap(sums, vreinterpretq_s16_u8(vqtbl2q_u8(bytes, picks[n])),
                             vld1q_s16(weights[tap + n]));
            }
            vst1q_s16(to, vqshrn_high_n_s32(vqshrn_n_s32(sums[0], ROW_SHIFT), sums[1], ROW_SHIFT));
        }
    }
}

// Each output is a dot product, and four are summed up together.
ALWAYS_INLINE void filter_wide(const uint8_t *samples, const filter *columns, int16_t *out) {
    const int64_t taps = columns->taps;
    for (int64_t x = 0; x < columns->outputs; x += 4) {
        int32x4_t totals[4];
        UNROLLED
        for (int n = 0; n < 4; n++) {
            const uint8_t *inputs = samples + columns->firsts[x + n];
            const int16_t *weights = columns->weights + (x + n) * taps;
            int32x4_t sums[2] = {vdupq_n_s32(0), vdupq_n_s32(0)};
            for (int64_t tap = 0; tap < taps; tap += WIDE_TAPS) {
                uint8x16_t bytes = vld1q_u8(inputs + tap);
                plus_tap(sums, vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(bytes))),
                         vld1q_s16(weights + tap));
                plus_tap(sums, vreinterpretq_s16_u16(vmovl_high_u8(bytes)),
                         vld1q_s16(weights + tap + 8));
            }
            totals[n] = vaddq_s32(sums[0], sums[1]);
        }
        int32x4_t all =
            vpaddq_s32(vpaddq_s32(totals[0], totals[1]), vpaddq_s32(totals[2], totals[3]));
        vst1_s16(out + x, vqshrn_n_s32(vaddq_s32(all, vdupq_n_s32(ROW_OFFSET)), ROW_SHIFT));
    }
}

static void filter_rows(const uint8_t *samples, int64_t stride, int64_t rows, const filter *columns,
                        int16_t *out) {
    int64_t band_rows = columns->wide ? 1 : BAND_ROWS;
    for (int64_t row = 0; row < rows; row += band_rows) {
        const uint8_t *from = samples + row * stride;
        int16_t *to = out + row * columns->outputs;
        int64_t band = smaller(band_rows, rows - row);
        if (columns->wide)
            filter_wide(from, columns, to);
        else if (columns->taps == 2)
            filter_narrow(from, stride, band, columns, 2, to);
        else if (columns->taps == 6)
            filter_narrow(from, stride, band, columns, 6, to);
        else if (columns->taps == 8)
            filter_narrow(from, stride, band, columns, 8, to);
        else if (columns->taps == 10)
            filter_narrow(from, stride, band, columns, 10, to);
        else
            filter_narrow(from, stride, band, columns, columns->taps, to);
    }
}

ALWAYS_INLINE void blend_short(const int16_t *rows, int64_t width, const int16_t *restrict weights,
                               int64_t taps, int16_t *restrict line) {
    for (int64_t x = 0; x < width; x += 16) {
        int16x8_t left = vdupq_n_s16(0), right = left;
        for (int64_t tap = 0; tap < taps; tap++) {
            left = plus_times(left, vld1q_s16(rows + tap * width + x), weights[tap]);
            right = plus_times(right, vld1q_s16(rows + tap * width + x + 8), weights[tap]);
        }
        vst1q_s16(line + x, left);
        vst1q_s16(line + x + 8, right);
    }
}

ALWAYS_INLINE void blend_long(const int16_t *rows, int64_t width, const int16_t *restrict weights,
                              int64_t taps, int16_t *restrict line) {
    for (int64_t x = 0; x < width; x += 8) {
        int32x4_t sums[2] = {vdupq_n_s32(0), vdupq_n_s32(0)};
        for (int64_t tap = 0; tap < taps; tap++)
            plus_tap(sums, vld1q_s16(rows + tap * width + x), vdupq_n_s16(weights[tap]));
        vst1q_s16(line + x, vcombine_s16(vqmovn_s32(vrshrq_n_s32(sums[0], COLUMN_SHIFT)),
                                         vqmovn_s32(vrshrq_n_s32(sums[1], COLUMN_SHIFT))));
    }
}

static void blend_rows(const int16_t *rows, int64_t width, const int16_t *weights, int64_t taps,
                       int16_t *line) {
    if (taps == 2)
        blend_short(rows, width, weights, 2, line);
    else if (taps == 6)
        blend_short(rows, width, weights, 6, line);
    else if (taps == 8)
        blend_short(rows, width, weights, 8, line);
    else if (taps <= MOST_SHORT_TAPS)
        blend_short(rows, width, weights, taps, line);
    else
        blend_long(rows, width, weights, taps, line);
}

const routines NEON = {crc32c,      decode_symbols, inflate_streams, add_left,
                       inverse_dct, split_rgb,      filter_rows,     blend_rows,
                       write_grey,  write_rgb,      &NEON_AUGMENT};

bool initialize_neon(void) {
#ifdef __linux__
    enum { HAS_CRC32 = 1 << 7 };
    return getauxval(AT_HWCAP) & HAS_CRC32;
#else
    return true; // as all of Apple's do
#endif
}
#endif
