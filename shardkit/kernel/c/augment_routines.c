// The inner loops of augmentation. Most are plain C that is compiled twice, since compilers turn
// them into good vector code; so the two code paths cannot differ.
#include "augment.h"

ALWAYS_INLINE int32_t grey_of(const uint8_t *rgb) {
    return (19589 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2]) >> 16;
}

// From `base` at a factor of 0 to `value` at 1, and beyond.
ALWAYS_INLINE uint8_t blended(int32_t base, int32_t value, int32_t factor) {
    int32_t result = base + (((value - base) * factor) >> FACTOR_BITS);
    result = result < 0 ? 0 : result;
    return (uint8_t)(result > 255 ? 255 : result);
}

ALWAYS_INLINE uint16_t high_half(uint16_t a, uint16_t b) {
    return (uint16_t)(((uint32_t)a * b) >> 16);
}

ALWAYS_INLINE int16_t least(int16_t a, int16_t b) {
    return a < b ? a : b;
}

ALWAYS_INLINE int16_t most(int16_t a, int16_t b) {
    return a > b ? a : b;
}

static void look_up(uint8_t *restrict bytes, int64_t count, const uint8_t table[restrict 256]) {
    for (int64_t n = 0; n < count; n++)
        bytes[n] = table[bytes[n]];
}

ALWAYS_INLINE uint32_t sum_grey(const uint8_t *rgb, int64_t pixels) {
    uint32_t sum = 0;
    for (int64_t x = 0; x < pixels; x++)
        sum += (uint32_t)grey_of(rgb + 3 * x);
    return sum;
}

ALWAYS_INLINE void saturate(uint8_t *rgb, int64_t pixels, int32_t factor) {
    for (int64_t x = 0; x < pixels; x++) {
        int32_t grey = grey_of(rgb + 3 * x);
        rgb[3 * x] = blended(grey, rgb[3 * x], factor);
        rgb[3 * x + 1] = blended(grey, rgb[3 * x + 1], factor);
        rgb[3 * x + 2] = blended(grey, rgb[3 * x + 2], factor);
    }
}

// Hue is measured in sixteenths of a level, on a circle six times as long as the pixel's chroma.
// A turn keeps the largest and smallest channels' values, so nothing has to be divided.
ALWAYS_INLINE int16_t moved(int16_t hue, int16_t by, int16_t circle) {
    int16_t place = (int16_t)(hue - circle + by);
    return place < 0 ? (int16_t)(place + circle) : place;
}

ALWAYS_INLINE uint8_t channel_at(int16_t place, int16_t chroma, int16_t top) {
    int16_t below = least(least(place, (int16_t)(4 * chroma - place)), chroma);
    return (uint8_t)(top - ((int16_t)(most(below, 0) + 8) >> 4));
}

ALWAYS_INLINE void turn_hue(uint8_t *rgb, int64_t pixels, uint16_t turn) {
    for (int64_t x = 0; x < pixels; x++) {
        int16_t red = rgb[3 * x], green = rgb[3 * x + 1], blue = rgb[3 * x + 2];
        int16_t top = most(most(red, green), blue);
        int16_t chroma = (int16_t)(16 * (top - least(least(red, green), blue)));
        int16_t circle = (int16_t)(6 * chroma);
        int16_t hue = (int16_t)(4 * chroma + 16 * (red - green));
        hue = top == green ? (int16_t)(2 * chroma + 16 * (blue - red)) : hue;
        hue = top == red ? moved(circle, (int16_t)(16 * (green - blue)), circle) : hue;
        hue = moved(hue, (int16_t)high_half((uint16_t)circle, turn), circle);
        rgb[3 * x] = channel_at(moved(hue, (int16_t)(5 * chroma), circle), chroma, top);
        rgb[3 * x + 1] = channel_at(moved(hue, (int16_t)(3 * chroma), circle), chroma, top);
        rgb[3 * x + 2] = channel_at(moved(hue, chroma, circle), chroma, top);
    }
}

ALWAYS_INLINE void sharpen(const uint8_t *restrict bytes, int64_t count, int64_t stride,
                           int64_t channels, int32_t factor, uint8_t *restrict out) {
    const uint8_t *above = bytes - stride, *below = bytes + stride;
    for (int64_t n = 0; n < count; n++) {
        uint16_t sum = (uint16_t)(above[n - channels] + above[n] + above[n + channels] +
                                  bytes[n - channels] + 5 * bytes[n] + bytes[n + channels] +
                                  below[n - channels] + below[n] + below[n + channels] + 6);
        out[n] = blended(high_half(sum, 5042), bytes[n], factor); // a thirteenth
    }
}

ALWAYS_INLINE void add_bytes(const uint8_t *a, const uint8_t *b, int64_t count, uint16_t weight,
                             uint16_t *restrict sums) {
    for (int64_t n = 0; n < count; n++)
        sums[n] = (uint16_t)(sums[n] + high_half((uint16_t)((a[n] + b[n]) << 7), weight));
}

ALWAYS_INLINE void add_sums(const uint16_t *a, const uint16_t *b, int64_t count, uint16_t weight,
                            uint16_t *restrict sums) {
    for (int64_t n = 0; n < count; n++)
        sums[n] = (uint16_t)(sums[n] + high_half((uint16_t)(a[n] + b[n]), weight));
}

ALWAYS_INLINE void write_sums(const uint16_t *sums, int64_t count, uint8_t *restrict out) {
    for (int64_t n = 0; n < count; n++)
        out[n] = (uint8_t)((uint16_t)(sums[n] + 64) >> 7);
}

enum { PLACE_BITS = 10, CORNER_BITS = 14 };

// Of the pixels around a place: upper left, upper right, lower left and lower right.
ALWAYS_INLINE void weigh_corners(track line, int32_t weights[4]) {
    enum { CUT = SK_WARP_BITS - PLACE_BITS, RAISE = CORNER_BITS - PLACE_BITS };
    int32_t across = (line.x >> CUT) & ((1 << PLACE_BITS) - 1);
    int32_t down = (line.y >> CUT) & ((1 << PLACE_BITS) - 1);
    weights[3] = across * down >> (PLACE_BITS - RAISE);
    weights[2] = (down << RAISE) - weights[3];
    weights[1] = (across << RAISE) - weights[3];
    weights[0] = (1 << CORNER_BITS) - (down << RAISE) - weights[1];
}

ALWAYS_INLINE void bilinear_pixel(canvas source, track line, uint8_t *out) {
    int64_t x = line.x >> SK_WARP_BITS, y = line.y >> SK_WARP_BITS;
    int32_t weights[4], sums[3] = {0};
    weigh_corners(line, weights);
    for (int corner = 0; corner < 4; corner++) {
        const uint8_t *pixel = pixel_at(source, x + corner % 2, y + corner / 2, line.fill);
        for (int64_t channel = 0; channel < source.channels; channel++)
            sums[channel] += weights[corner] * pixel[channel];
    }
    for (int64_t channel = 0; channel < source.channels; channel++)
        out[channel] = (uint8_t)((sums[channel] + (1 << (CORNER_BITS - 1))) >> CORNER_BITS);
}

static void bilinear_row(const canvas *source, track line, uint8_t *out) {
    const canvas rgb = {source->pixels, source->height, source->width, 3};
    const canvas grey = {source->pixels, source->height, source->width, 1};
    for (int64_t n = 0; n < rgb.width; n++, line.x += line.step_x, line.y += line.step_y)
        if (source->channels == 3)
            bilinear_pixel(rgb, line, out + 3 * n);
        else
            bilinear_pixel(grey, line, out + n);
}

const augment_routines PORTABLE_AUGMENT = {look_up,   sum_grey, saturate,   turn_hue,    sharpen,
                                           add_bytes, add_sums, write_sums, bilinear_row};

#ifdef HAS_AVX2_ROUTINES
#include <immintrin.h>

// A shuffle looks up 16 entries, and gives 0 where an index's top bit is set. Each half of the
// table is the running exclusive-or of its rows, of which a byte meets those up to its own.
static VECTOR void vector_look_up(uint8_t *bytes, int64_t count, const uint8_t table[256]) {
    __m256i rows[16];
    for (int row = 0; row < 16; row++) {
        __m128i own = _mm_loadu_si128((const void *)(table + 16 * row));
        if (row % 8)
            own = _mm_xor_si128(own, _mm_loadu_si128((const void *)(table + 16 * row - 16)));
        rows[row] = _mm256_broadcastsi128_si256(own);
    }
    int64_t n = 0;
    for (; n + 32 <= count; n += 32) {
        __m256i values = _mm256_loadu_si256((const void *)(bytes + n));
        __m256i index = _mm256_and_si256(values, _mm256_set1_epi8(127));
        __m256i low = _mm256_setzero_si256(), high = low;
        UNROLLED
        for (int row = 0; row < 8; row++) {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(rows[row], index));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(rows[row + 8], index));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((void *)(bytes + n), _mm256_blendv_epi8(low, high, values));
    }
    look_up(bytes + n, count - n, table);
}

// Where all four corners are inside, each row's pair of pixels is one load and one multiplication.
static VECTOR void vector_bilinear_row(const canvas *source, track line, uint8_t *restrict out) {
    if (source->channels == 1) {
        bilinear_row(source, line, out);
        return;
    }
    const canvas rgb = {source->pixels, source->height, source->width, 3};
    const __m128i pairs = _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
    for (int64_t n = 0; n < rgb.width;
         n++, out += 3, line.x += line.step_x, line.y += line.step_y) {
        int64_t x = line.x >> SK_WARP_BITS, y = line.y >> SK_WARP_BITS;
        if ((uint64_t)x < (uint64_t)rgb.width - 1 && (uint64_t)y < (uint64_t)rgb.height - 1) {
            int32_t weights[4];
            weigh_corners(line, weights);
            __m128i sums = _mm_set1_epi32(1 << (CORNER_BITS - 1));
            for (int row = 0; row < 2; row++) {
                __m128i bytes =
                    _mm_loadl_epi64((const void *)(rgb.pixels + 3 * ((y + row) * rgb.width + x)));
                __m128i both = _mm_set1_epi32(weights[2 * row] | weights[2 * row + 1] << 16);
                sums = _mm_add_epi32(sums, _mm_madd_epi16(_mm_shuffle_epi8(bytes, pairs), both));
            }
            sums = _mm_shuffle_epi8(_mm_srli_epi32(sums, CORNER_BITS), _mm_set1_epi32(0x080400));
            int32_t pixel = _mm_cvtsi128_si32(sums);
            memcpy(out, &pixel, 3);
        } else if (x < -1 || x >= rgb.width || y < -1 || y >= rgb.height) {
            memcpy(out, line.fill, 3);
        } else {
            bilinear_pixel(rgb, line, out);
        }
    }
}

static VECTOR uint32_t vector_sum_grey(const uint8_t *rgb, int64_t pixels) {
    return sum_grey(rgb, pixels);
}

static VECTOR void vector_saturate(uint8_t *rgb, int64_t pixels, int32_t factor) {
    saturate(rgb, pixels, factor);
}

static VECTOR void vector_turn_hue(uint8_t *rgb, int64_t pixels, uint16_t turn) {
    turn_hue(rgb, pixels, turn);
}

static VECTOR void vector_sharpen(const uint8_t *restrict bytes, int64_t count, int64_t stride,
                                  int64_t channels, int32_t factor, uint8_t *restrict out) {
    sharpen(bytes, count, stride, channels, factor, out);
}

static VECTOR void vector_add_bytes(const uint8_t *a, const uint8_t *b, int64_t count,
                                    uint16_t weight, uint16_t *restrict sums) {
    add_bytes(a, b, count, weight, sums);
}

static VECTOR void vector_add_sums(const uint16_t *a, const uint16_t *b, int64_t count,
                                   uint16_t weight, uint16_t *restrict sums) {
    add_sums(a, b, count, weight, sums);
}

static VECTOR void vector_write_sums(const uint16_t *sums, int64_t count, uint8_t *restrict out) {
    write_sums(sums, count, out);
}

const augment_routines AVX2_AUGMENT = {vector_look_up,  vector_sum_grey,   vector_saturate,
                                       vector_turn_hue, vector_sharpen,    vector_add_bytes,
                                       vector_add_sums, vector_write_sums, vector_bilinear_row};
#endif
