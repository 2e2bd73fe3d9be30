// The routines for x86-64 CPUs with AVX2 and BMI2. Only functions marked VECTOR use those.
#include "routines.h"

#ifdef HAS_AVX2_ROUTINES
#include <cpuid.h>
#include <immintrin.h>

#include "crc.h"

#define HELPER ALWAYS_INLINE VECTOR

typedef __m256i vector;

HELPER vector load(const void *from) {
    return _mm256_loadu_si256(from);
}

HELPER vector load_halves(const void *low, const void *high) {
    return _mm256_set_m128i(_mm_loadu_si128(high), _mm_loadu_si128(low));
}

HELPER vector pair_of(int16_t first, int16_t second) {
    return _mm256_set1_epi32((int32_t)((uint16_t)first | (uint32_t)(uint16_t)second << 16));
}

static inline VECTOR uint64_t add_word(uint64_t crc, uint64_t word) {
    return _mm_crc32_u64(crc, word);
}

static inline VECTOR uint32_t add_byte(uint32_t crc, uint8_t byte) {
    return _mm_crc32_u8(crc, byte);
}

static VECTOR uint32_t crc32c(uint32_t start, const uint8_t *data, size_t size) {
    return crc32c_inline(start, data, size, add_word, add_byte);
}

// These two are the same C as the portable routines, which gains much from BMI2's shifts.
static VECTOR int decode_symbols(lanes *all) {
    return decode_symbols_inline(all);
}

static VECTOR int inflate_streams(inflater *const streams[], int count) {
    return inflate_streams_inline(streams, count);
}

// Each of 16 bytes gains those before it in three or four doubling steps, and then the last pixel.
HELPER void add_left_by(uint8_t *bytes, int64_t count, bool is_rgb) {
    const __m128i last_pixel =
        is_rgb ? _mm_setr_epi8(13, 14, 15, 13, 14, 15, 13, 14, 15, 13, 14, 15, 13, 14, 15, 13)
               : _mm_set1_epi8(15);
    __m128i sums = _mm_setzero_si128();
    int64_t n = 0;
    for (; n + 16 <= count; n += 16) {
        __m128i own = _mm_loadu_si128((const void *)(bytes + n));
        own = _mm_add_epi8(own, is_rgb ? _mm_slli_si128(own, 3) : _mm_slli_si128(own, 1));
        own = _mm_add_epi8(own, is_rgb ? _mm_slli_si128(own, 6) : _mm_slli_si128(own, 2));
        own = _mm_add_epi8(own, is_rgb ? _mm_slli_si128(own, 12) : _mm_slli_si128(own, 4));
        own = is_rgb ? own : _mm_add_epi8(own, _mm_slli_si128(own, 8));
        sums = _mm_add_epi8(own, _mm_shuffle_epi8(sums, last_pixel));
        _mm_storeu_si128((void *)(bytes + n), sums);
    }
    add_left_from(bytes, n, count, is_rgb ? 3 : 1);
}

static VECTOR void add_left(uint8_t *bytes, int64_t count, int64_t channels) {
    if (channels == 3)
        add_left_by(bytes, count, true);
    else
        add_left_by(bytes, count, false);
}

// The inverse DCT, of one block in each half of the vectors.

// Four columns of a pass. `pairs` interleave frequencies 0 and 4, 2 and 6, 1 and 3, 5 and 7.
HELPER void transform_four(const vector pairs[4], int side, int shift, vector out[8]) {
    const int half = side / 2;
    vector even[4];
    UNROLLED
    for (int row = 0; row < (half + 1) / 2; row++) {
        const int16_t *basis = INVERSE_DCT[side][row];
        vector outer = _mm256_add_epi32(_mm256_madd_epi16(pairs[0], pair_of(basis[0], basis[4])),
                                        _mm256_set1_epi32(1 << (shift - 1)));
        vector inner = _mm256_madd_epi16(pairs[1], pair_of(basis[2], basis[6]));
        even[half - 1 - row] = _mm256_sub_epi32(outer, inner);
        even[row] = _mm256_add_epi32(outer, inner);
    }
    UNROLLED
    for (int row = 0; row < half; row++) {
        const int16_t *basis = INVERSE_DCT[side][row];
        vector odd = _mm256_add_epi32(_mm256_madd_epi16(pairs[2], pair_of(basis[1], basis[3])),
                                      _mm256_madd_epi16(pairs[3], pair_of(basis[5], basis[7])));
        out[row] = _mm256_srai_epi32(_mm256_add_epi32(even[row], odd), shift);
        out[side - 1 - row] = _mm256_srai_epi32(_mm256_sub_epi32(even[row], odd), shift);
    }
}

// Replaces the first `side` rows with the transform of the first `columns` columns.
HELPER void transform_columns(vector rows[8], int side, int columns, int shift) {
    static const int PAIRS[4][2] = {{0, 4}, {2, 6}, {1, 3}, {5, 7}};
    vector pairs[4], left[8], right[8];
    UNROLLED
    for (int n = 0; n < 4; n++)
        pairs[n] = _mm256_unpacklo_epi16(rows[PAIRS[n][0]], rows[PAIRS[n][1]]);
    transform_four(pairs, side, shift, left);
    UNROLLED
    for (int n = 0; n < 4; n++)
        pairs[n] = _mm256_unpackhi_epi16(rows[PAIRS[n][0]], rows[PAIRS[n][1]]);
    transform_four(pairs, side, shift, right);
    UNROLLED
    for (int row = 0; row < 8; row++)
        rows[row] = row < side ? _mm256_packs_epi32(left[row], columns > 4 ? right[row] : left[row])
                               : _mm256_setzero_si256();
}

HELPER void transpose(vector rows[8]) {
    vector twos[8], fours[8];
    UNROLLED
    for (int n = 0; n < 4; n++) {
        twos[n] = _mm256_unpacklo_epi16(rows[2 * n], rows[2 * n + 1]);
        twos[n + 4] = _mm256_unpackhi_epi16(rows[2 * n], rows[2 * n + 1]);
    }
    UNROLLED
    for (int n = 0; n < 4; n++) {
        fours[n / 2 * 4 + n % 2] = _mm256_unpacklo_epi32(twos[2 * n], twos[2 * n + 1]);
        fours[n / 2 * 4 + n % 2 + 2] = _mm256_unpackhi_epi32(twos[2 * n], twos[2 * n + 1]);
    }
    UNROLLED
    for (int n = 0; n < 4; n++) {
        rows[2 * n] = _mm256_unpacklo_epi64(fours[2 * n], fours[2 * n + 1]);
        rows[2 * n + 1] = _mm256_unpackhi_epi64(fours[2 * n], fours[2 * n + 1]);
    }
}

HELPER void store_rows(uint8_t *samples, int64_t stride, int side, __m128i two_rows) {
    __m128i lower = _mm_unpackhi_epi64(two_rows, two_rows);
    memcpy(samples, &two_rows, (size_t)side);
    memcpy(samples + stride, &lower, (size_t)side);
}

HELPER void inverse_dct_to(const block *blocks, int count, const int16_t quantizers[64], int side,
                           int64_t stride) {
    for (int index = 0; index < count; index += 2) {
        const block first = blocks[index], second = blocks[index + (index + 1 < count)];
        vector rows[8];
        UNROLLED
        for (int row = 0; row < 8; row++)
            rows[row] = _mm256_mullo_epi16(
                load_halves(first.coefficients + 8 * row, second.coefficients + 8 * row),
                _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(quantizers + 8 * row))));
        transform_columns(rows, side, 8, FIRST_PASS_SHIFT);
        transpose(rows);
        transform_columns(rows, side, side, SECOND_PASS_SHIFT);
        transpose(rows);
        UNROLLED
        for (int row = 0; row < side; row += 2) {
            vector packed = _mm256_packs_epi16(rows[row], rows[row + 1]);
            packed = _mm256_xor_si256(packed, _mm256_set1_epi8(-128));
            store_rows(first.samples + row * stride, stride, side, _mm256_castsi256_si128(packed));
            store_rows(second.samples + row * stride, stride, side,
                       _mm256_extracti128_si256(packed, 1));
        }
    }
}

static VECTOR void inverse_dct(const block *blocks, int count, const int16_t quantizers[64],
                               int side, int64_t stride) {
    if (side == 8)
        inverse_dct_to(blocks, count, quantizers, 8, stride);
    else if (side == 4)
        inverse_dct_to(blocks, count, quantizers, 4, stride);
    else if (side == 2)
        inverse_dct_to(blocks, count, quantizers, 2, stride);
    else
        PORTABLE.inverse_dct(blocks, count, quantizers, side, stride);
}

// Pixels, 32 at a time. A row's last 32 overlap those before, and a shorter row goes to plain C.

// Shuffles between 16 pixels of each channel and the three 16-byte parts of their RGB.
static _Alignas(32) int8_t from_part[3][3][32], from_channel[3][3][32]; // [result][source]

HELPER vector gather_bytes(const vector sources[3], int8_t shuffles[3][32]) {
    return _mm256_or_si256(_mm256_or_si256(_mm256_shuffle_epi8(sources[0], load(shuffles[0])),
                                           _mm256_shuffle_epi8(sources[1], load(shuffles[1]))),
                           _mm256_shuffle_epi8(sources[2], load(shuffles[2])));
}

static VECTOR void split_rgb(const uint8_t *pixels, int64_t width, uint8_t *const planes[3]) {
    if (width < 32) {
        PORTABLE.split_rgb(pixels, width, planes);
        return;
    }
    for (int64_t next = 0; next < width; next += 32) {
        int64_t x = smaller(next, width - 32);
        vector parts[3];
        UNROLLED
        for (int n = 0; n < 3; n++)
            parts[n] = load_halves(pixels + 3 * x + 16 * n, pixels + 3 * x + 16 * n + 48);
        UNROLLED
        for (int n = 0; n < 3; n++)
            _mm256_storeu_si256((void *)(planes[n] + x), gather_bytes(parts, from_part[n]));
    }
}

HELPER vector to_pixels(vector first, vector second) {
    const vector scale = _mm256_set1_epi16(1 << (15 - LINE_BITS)); // a shift that rounds
    vector packed =
        _mm256_packs_epi16(_mm256_mulhrs_epi16(first, scale), _mm256_mulhrs_epi16(second, scale));
    return _mm256_permute4x64_epi64(_mm256_xor_si256(packed, _mm256_set1_epi8(-128)), 0xD8);
}

static VECTOR void write_grey(const int16_t *line, int64_t width, uint8_t *pixels) {
    if (width < 32) {
        PORTABLE.write_grey(line, width, pixels);
        return;
    }
    for (int64_t next = 0; next < width; next += 32) {
        int64_t x = smaller(next, width - 32);
        _mm256_storeu_si256((void *)(pixels + x), to_pixels(load(line + x), load(line + x + 16)));
    }
}

HELPER vector plus_times(vector sum, vector value, int16_t factor) {
    return _mm256_add_epi16(sum, _mm256_mulhrs_epi16(value, _mm256_set1_epi16(factor)));
}

HELPER void load_rgb(const int16_t *const lines[3], bool ycbcr, int64_t x, vector rgb[3]) {
    vector y = load(lines[0] + x), cb = load(lines[1] + x), cr = load(lines[2] + x);
    rgb[0] = ycbcr ? plus_times(_mm256_add_epi16(y, cr), cr, RED_CR) : y;
    rgb[1] = ycbcr ? plus_times(plus_times(y, cb, GREEN_CB), cr, GREEN_CR) : cb;
    rgb[2] = ycbcr ? plus_times(_mm256_add_epi16(y, cb), cb, BLUE_CB) : cr;
}

HELPER void write_rgb_from(const int16_t *const given[3], bool ycbcr, int64_t width,
                           uint8_t *pixels) {
    const int16_t *const lines[3] = {given[0], given[1], given[2]};
    for (int64_t next = 0; next < width; next += 32) {
        int64_t x = smaller(next, width - 32);
        vector first[3], second[3], channels[3];
        load_rgb(lines, ycbcr, x, first);
        load_rgb(lines, ycbcr, x + 16, second);
        UNROLLED
        for (int n = 0; n < 3; n++)
            channels[n] = to_pixels(first[n], second[n]);
        vector parts[3];
        UNROLLED
        for (int n = 0; n < 3; n++)
            parts[n] = gather_bytes(channels, from_channel[n]);
        vector *out = (void *)(pixels + 3 * x);
        // A batch is far larger than the caches. A prefetch cannot fault, wherever it points.
        for (uintptr_t ahead = 2048; ahead < 2048 + 96; ahead += 64)
            __builtin_prefetch((const void *)((uintptr_t)out + ahead));
        _mm256_storeu_si256(out, _mm256_permute2x128_si256(parts[0], parts[1], 0x20));
        _mm256_storeu_si256(out + 1, _mm256_permute2x128_si256(parts[2], parts[0], 0x30));
        _mm256_storeu_si256(out + 2, _mm256_permute2x128_si256(parts[1], parts[2], 0x31));
    }
}

static VECTOR void write_rgb(const int16_t *const lines[3], bool ycbcr, int64_t width,
                             uint8_t *pixels) {
    if (width < 32)
        PORTABLE.write_rgb(lines, ycbcr, width, pixels);
    else if (ycbcr)
        write_rgb_from(lines, true, width, pixels);
    else
        write_rgb_from(lines, false, width, pixels);
}

// Filters.

HELPER vector plus_pair(vector sum, vector bytes, vector shuffle, const uint32_t weights[8]) {
    return _mm256_add_epi32(sum,
                            _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, shuffle), load(weights)));
}

// Four outputs take two pairs of taps each from one load of 16 bytes. Four such quads make 16
// outputs, in two vectors that hold quads 0 and 2, and 1 and 3, which is the order that packing
// undoes.
HELPER void filter_narrow(const uint8_t *samples, int64_t stride, int64_t rows,
                          const filter *columns, int64_t pairs, int16_t *out) {
    const int64_t outputs = columns->outputs;
    for (int64_t x = 0; x < outputs; x += 16) {
        int64_t starts[4];
        uint32_t picks[2][8], weights[MOST_NARROW_TAPS / 2][2][8];
        for (int quad = 0; quad < 4; quad++) {
            const int32_t *firsts = columns->firsts + x + 4 * quad;
            starts[quad] = smaller(firsts[0], firsts[3]);
            for (int n = 0; n < 4; n++) {
                int place = quad / 2 * 4 + n;
                picks[quad % 2][place] =
                    (uint32_t)(firsts[n] - starts[quad]) * 0x10001 + 0x80018000;
                for (int64_t pair = 0; pair < pairs; pair++)
                    memcpy(&weights[pair][quad % 2][place],
                           columns->weights + 2 * ((x + 4 * quad + n) * pairs + pair), 4);
            }
        }
        const vector two_on = _mm256_set1_epi16(2);
        const vector shuffles[2][2] = {{load(picks[0]), _mm256_add_epi16(load(picks[0]), two_on)},
                                       {load(picks[1]), _mm256_add_epi16(load(picks[1]), two_on)}};
        const uint8_t *row = samples;
        for (int16_t *to = out + x; to < out + rows * outputs; to += outputs, row += stride) {
            vector sums[2];
            UNROLLED
            for (int n = 0; n < 2; n++) {
                vector sum = _mm256_set1_epi32(ROW_OFFSET);
                for (int64_t pair = 0; pair < pairs; pair += 2) {
                    vector bytes =
                        load_halves(row + starts[n] + 2 * pair, row + starts[n + 2] + 2 * pair);
                    sum = plus_pair(sum, bytes, shuffles[n][0], weights[pair][n]);
                    if (pair + 1 < pairs)
                        sum = plus_pair(sum, bytes, shuffles[n][1], weights[pair + 1][n]);
                }
                sums[n] = _mm256_srai_epi32(sum, ROW_SHIFT);
            }
            _mm256_storeu_si256((void *)to, _mm256_packs_epi32(sums[0], sums[1]));
        }
    }
}

// Each output is a dot product, and four are summed up together.
HELPER void filter_wide(const uint8_t *samples, const filter *columns, int16_t *out) {
    for (int64_t x = 0; x < columns->outputs; x += 4) {
        vector sums[4] = {0};
        for (int64_t tap = 0; tap < columns->taps; tap += WIDE_TAPS)
            UNROLLED
        for (int n = 0; n < 4; n++) {
            __m128i bytes = _mm_loadu_si128((const void *)(samples + columns->firsts[x + n] + tap));
            vector weights = load(columns->weights + (x + n) * columns->taps + tap);
            sums[n] =
                _mm256_add_epi32(sums[n], _mm256_madd_epi16(_mm256_cvtepu8_epi16(bytes), weights));
        }
        vector halves = _mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]),
                                          _mm256_hadd_epi32(sums[2], sums[3]));
        __m128i totals =
            _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
        totals = _mm_srai_epi32(_mm_add_epi32(totals, _mm_set1_epi32(ROW_OFFSET)), ROW_SHIFT);
        _mm_storel_epi64((void *)(out + x), _mm_packs_epi32(totals, totals));
    }
}

static VECTOR void filter_rows(const uint8_t *samples, int64_t stride, int64_t rows,
                               const filter *columns, int16_t *out) {
    int64_t band_rows = columns->wide ? 1 : BAND_ROWS;
    for (int64_t row = 0; row < rows; row += band_rows) {
        const uint8_t *from = samples + row * stride;
        int16_t *to = out + row * columns->outputs;
        int64_t band = smaller(band_rows, rows - row);
        if (columns->wide)
            filter_wide(from, columns, to);
        else if (columns->taps == 2)
            filter_narrow(from, stride, band, columns, 1, to);
        else if (columns->taps == 6)
            filter_narrow(from, stride, band, columns, 3, to);
        else if (columns->taps == 8)
            filter_narrow(from, stride, band, columns, 4, to);
        else if (columns->taps == 10)
            filter_narrow(from, stride, band, columns, 5, to);
        else if (columns->taps == 12)
            filter_narrow(from, stride, band, columns, 6, to);
        else if (columns->taps == 16)
            filter_narrow(from, stride, band, columns, 8, to);
        else
            filter_narrow(from, stride, band, columns, columns->taps / 2, to);
    }
}

HELPER void blend_short(const int16_t *rows, int64_t width, const int16_t *weights, int taps,
                        int16_t *line) {
    vector factors[MOST_SHORT_TAPS];
    for (int tap = 0; tap < taps; tap++)
        factors[tap] = _mm256_set1_epi16(weights[tap]);
    _Pragma("GCC unroll 2") for (int64_t x = 0; x < width; x += 16) {
        vector sum = _mm256_setzero_si256();
        for (int tap = 0; tap < taps; tap++)
            sum = _mm256_add_epi16(sum,
                                   _mm256_mulhrs_epi16(load(rows + tap * width + x), factors[tap]));
        _mm256_storeu_si256((void *)(line + x), sum);
    }
}

HELPER void blend_long(const int16_t *rows, int64_t width, const int16_t *restrict weights,
                       int64_t taps, int16_t *restrict line) {
    for (int64_t x = 0; x < width; x += 16) {
        vector low = _mm256_set1_epi32(1 << (COLUMN_SHIFT - 1)), high = low;
        for (int64_t tap = 0; tap < taps; tap += 2) {
            vector upper = load(rows + tap * width + x), lower = load(rows + (tap + 1) * width + x);
            int32_t both;
            memcpy(&both, weights + tap, 4);
            vector pair = _mm256_set1_epi32(both);
            low =
                _mm256_add_epi32(low, _mm256_madd_epi16(_mm256_unpacklo_epi16(upper, lower), pair));
            high = _mm256_add_epi32(high,
                                    _mm256_madd_epi16(_mm256_unpackhi_epi16(upper, lower), pair));
        }
        vector sums = _mm256_packs_epi32(_mm256_srai_epi32(low, COLUMN_SHIFT),
                                         _mm256_srai_epi32(high, COLUMN_SHIFT));
        _mm256_storeu_si256((void *)(line + x), sums);
    }
}

static VECTOR void blend_rows(const int16_t *rows, int64_t width, const int16_t *weights,
                              int64_t taps, int16_t *line) {
    if (taps == 2)
        blend_short(rows, width, weights, 2, line);
    else if (taps == 6)
        blend_short(rows, width, weights, 6, line);
    else if (taps == 8)
        blend_short(rows, width, weights, 8, line);
    else if (taps == 10)
        blend_short(rows, width, weights, 10, line);
    else if (taps <= MOST_SHORT_TAPS)
        blend_short(rows, width, weights, (int)taps, line);
    else
        blend_long(rows, width, weights, taps, line);
}

const routines AVX2 = {crc32c,      decode_symbols, inflate_streams, add_left,
                       inverse_dct, split_rgb,      filter_rows,     blend_rows,
                       write_grey,  write_rgb,      &AVX2_AUGMENT};

static bool cpu_has_avx2(void) {
    unsigned a, b, c, d;
    const unsigned basic = bit_SSE4_2 | bit_OSXSAVE | bit_AVX, more = bit_AVX2 | bit_BMI | bit_BMI2;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic)
        return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    bool system_saves_vectors = (a & 6) == 6;
    return system_saves_vectors && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & more) == more;
}

bool initialize_avx2(void) {
    memset(from_part, -128, sizeof from_part); // which shuffles in a zero
    memset(from_channel, -128, sizeof from_channel);
    for (int byte = 0; byte < 48; byte++)
        for (int half = 0; half < 32; half += 16) {
            from_part[byte % 3][byte / 16][half + byte / 3] = (int8_t)(byte % 16);
            from_channel[byte / 16][byte % 3][half + byte % 16] = (int8_t)(byte / 3);
        }
    return cpu_has_avx2();
}
#endif
