// The routines in plain C. They define the integers that the vector code must give.
#include "crc.h"
#include "routines.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel needs a little-endian CPU."
#endif

static uint32_t crc_tables[8][256]; // for a byte that this many others follow
uint32_t AFTER_STRIPE[4][256];

static uint32_t crc32c(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; size -= 8, data += 8) {
        uint64_t word;
        memcpy(&word, data, 8);
        word ^= crc;
        crc = 0;
        UNROLLED
        for (int index = 0; index < 8; index++)
            crc ^= crc_tables[7 - index][word >> 8 * index & 255];
    }
    for (; size; size--)
        crc = crc >> 8 ^ crc_tables[0][(crc ^ *data++) & 255];
    return crc;
}

void initialize_portable(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int later = 0; later < 8; later++) {
            for (int bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
            crc_tables[later][byte] = crc;
        }
    }
    static const uint8_t ZEROS[STRIPE_BYTES] = {0};
    for (int place = 0; place < 4; place++)
        for (uint32_t byte = 0; byte < 256; byte++)
            AFTER_STRIPE[place][byte] = crc32c(byte << 8 * place, ZEROS, STRIPE_BYTES);
}

static int decode_symbols(lanes *all) {
    return decode_symbols_inline(all);
}

static int inflate_streams(inflater *const streams[], int count) {
    return inflate_streams_inline(streams, count);
}

static void add_left(uint8_t *bytes, int64_t count, int64_t channels) {
    add_left_from(bytes, 0, count, channels);
}

static inline int16_t saturate(int32_t value) {
    return (int16_t)(value < INT16_MIN ? INT16_MIN : value > INT16_MAX ? INT16_MAX : value);
}

static inline uint8_t to_byte(int32_t value) {
    return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
}

// Transforms each column, and stores it as a row.
ALWAYS_INLINE void transform_columns(int16_t in[8][8], int side, int shift, int16_t out[8][8]) {
    for (int row = 0; row < (side + 1) / 2; row++)
        for (int column = 0; column < 8; column++) {
            int32_t sums[2] = {1 << (shift - 1), 0}; // of the even and the odd frequencies
            UNROLLED
            for (int frequency = 0; frequency < 8; frequency++)
                sums[frequency % 2] += INVERSE_DCT[side][row][frequency] * in[frequency][column];
            out[column][side - 1 - row] = saturate((sums[0] - sums[1]) >> shift);
            out[column][row] = saturate((sums[0] + sums[1]) >> shift);
        }
}

static void inverse_dct(const block *blocks, int count, const int16_t quantizers[64], int side,
                        int64_t stride) {
    for (const block *one = blocks; one < blocks + count; one++) {
        if (side == 1) {
            int16_t mean = saturate(4 * (int16_t)(one->coefficients[0] * quantizers[0]));
            one->samples[0] = to_byte(((mean + 16) >> 5) + 128);
            continue;
        }
        int16_t values[8][8], turned[8][8] = {{0}};
        for (int index = 0; index < 64; index++)
            values[index / 8][index % 8] = (int16_t)(one->coefficients[index] * quantizers[index]);
        transform_columns(values, side, FIRST_PASS_SHIFT, turned);
        transform_columns(turned, side, SECOND_PASS_SHIFT, values);
        for (int row = 0; row < side; row++)
            for (int column = 0; column < side; column++)
                one->samples[row * stride + column] = to_byte(values[row][column] + 128);
    }
}

static void split_rgb(const uint8_t *pixels, int64_t width, uint8_t *const planes[3]) {
    uint8_t *restrict red = planes[0], *restrict green = planes[1], *restrict blue = planes[2];
    for (int64_t x = 0; x < width; x++) {
        red[x] = pixels[3 * x];
        green[x] = pixels[3 * x + 1];
        blue[x] = pixels[3 * x + 2];
    }
}

ALWAYS_INLINE void filter_row(const uint8_t *samples, const filter *columns, int64_t taps,
                              int16_t *restrict out) {
    for (int64_t x = 0; x < columns->outputs; x++) {
        int32_t sum = ROW_OFFSET;
        for (int64_t tap = 0; tap < taps; tap++)
            sum += columns->weights[x * taps + tap] * samples[columns->firsts[x] + tap];
        out[x] = saturate(sum >> ROW_SHIFT);
    }
}

static void filter_rows(const uint8_t *samples, int64_t stride, int64_t rows, const filter *columns,
                        int16_t *out) {
    for (int64_t row = 0; row < rows; row++, out += columns->outputs)
        if (columns->taps == 2)
            filter_row(samples + row * stride, columns, 2, out);
        else if (columns->taps == 4)
            filter_row(samples + row * stride, columns, 4, out);
        else
            filter_row(samples + row * stride, columns, columns->taps, out);
}

static inline int32_t times(int16_t value, int32_t factor) {
    return (value * factor + (1 << 14)) >> 15;
}

static void blend_short(const int16_t *rows, int64_t width, const int16_t *weights, int64_t taps,
                        int16_t *restrict line) {
    memset(line, 0, (size_t)width * sizeof *line);
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t x = 0; x < width; x++)
            line[x] = (int16_t)(line[x] + times(rows[tap * width + x], weights[tap]));
}

static void blend_rows(const int16_t *rows, int64_t width, const int16_t *weights, int64_t taps,
                       int16_t *line) {
    if (taps <= MOST_SHORT_TAPS) {
        blend_short(rows, width, weights, taps, line);
        return;
    }
    for (int64_t start = 0; start < width; start += LINE_MULTIPLE) {
        int32_t sums[LINE_MULTIPLE] = {0};
        for (int64_t tap = 0; tap < taps; tap++)
            for (int x = 0; x < LINE_MULTIPLE; x++)
                sums[x] += weights[tap] * rows[tap * width + start + x];
        for (int x = 0; x < LINE_MULTIPLE; x++)
            line[start + x] = saturate((sums[x] + (1 << (COLUMN_SHIFT - 1))) >> COLUMN_SHIFT);
    }
}

static inline uint8_t to_pixel(int32_t value) {
    return to_byte((value + (128 << LINE_BITS) + (1 << (LINE_BITS - 1))) >> LINE_BITS);
}

static void write_grey(const int16_t *line, int64_t width, uint8_t *pixels) {
    for (int64_t x = 0; x < width; x++)
        pixels[x] = to_pixel(line[x]);
}

static void write_rgb(const int16_t *const lines[3], bool ycbcr, int64_t width,
                      uint8_t *restrict pixels) {
    for (int64_t x = 0; x < width; x++) {
        int16_t y = lines[0][x], cb = lines[1][x], cr = lines[2][x];
        pixels[3 * x] = to_pixel(ycbcr ? y + cr + times(cr, RED_CR) : y);
        pixels[3 * x + 1] = to_pixel(ycbcr ? y + times(cb, GREEN_CB) + times(cr, GREEN_CR) : cb);
        pixels[3 * x + 2] = to_pixel(ycbcr ? y + cb + times(cb, BLUE_CB) : cr);
    }
}

const routines PORTABLE = {crc32c,      decode_symbols, inflate_streams,  add_left,
                           inverse_dct, split_rgb,      filter_rows,      blend_rows,
                           write_grey,  write_rgb,      &PORTABLE_AUGMENT};
