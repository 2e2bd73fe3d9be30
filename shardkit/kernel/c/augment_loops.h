// The inner loops of augmentation in plain C. Compilers turn most of them into good vector code, so
// each instruction set compiles these again, and the code paths cannot differ.
#pragma once

#include "augment.h"

ALWAYS_INLINE int32_t grey_of(const uint8_t *rgb) {
    return (19589 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2]) >> 16;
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

// From `base` at a factor of 0 to `value` at 1, and beyond. The factor is taken as the nearest
// whole number and what is left, so that every product has 16 bits.
ALWAYS_INLINE uint8_t blended(int16_t base, int16_t value, int32_t factor) {
    const int16_t whole = (int16_t)((factor + (1 << 15)) >> FACTOR_BITS), rest = (int16_t)factor;
    int16_t difference = (int16_t)(value - base);
    int16_t part = (int16_t)((difference * rest) >> FACTOR_BITS);
    return (uint8_t)least(most((int16_t)(base + difference * whole + part), 0), 255);
}

ALWAYS_INLINE void look_up(uint8_t *restrict bytes, int64_t count,
                           const uint8_t table[restrict 256]) {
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
        int16_t grey = (int16_t)grey_of(rgb + 3 * x);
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
        out[n] = blended((int16_t)high_half(sum, 5042), bytes[n], factor); // a thirteenth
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

ALWAYS_INLINE void bilinear_row(const canvas *source, track line, uint8_t *out) {
    const canvas rgb = {source->pixels, source->height, source->width, 3};
    const canvas grey = {source->pixels, source->height, source->width, 1};
    for (int64_t n = 0; n < rgb.width; n++, line.x += line.step_x, line.y += line.step_y)
        if (source->channels == 3)
            bilinear_pixel(rgb, line, out + 3 * n);
        else
            bilinear_pixel(grey, line, out + n);
}

// The same, with vector code for where all four corners are inside. `blend_corners` is given the
// upper left one, and returns the pixel in its three lowest bytes.
ALWAYS_INLINE void bilinear_row_with(const canvas *source, track line, uint8_t *restrict out,
                                     uint32_t blend_corners(const uint8_t *, int64_t,
                                                            const int32_t[4])) {
    if (source->channels == 1) {
        bilinear_row(source, line, out);
        return;
    }
    const canvas rgb = {source->pixels, source->height, source->width, 3};
    for (int64_t n = 0; n < rgb.width;
         n++, out += 3, line.x += line.step_x, line.y += line.step_y) {
        int64_t x = line.x >> SK_WARP_BITS, y = line.y >> SK_WARP_BITS;
        if ((uint64_t)x < (uint64_t)rgb.width - 1 && (uint64_t)y < (uint64_t)rgb.height - 1) {
            int32_t weights[4];
            weigh_corners(line, weights);
            uint32_t pixel =
                blend_corners(rgb.pixels + 3 * (y * rgb.width + x), 3 * rgb.width, weights);
            memcpy(out, &pixel, 3);
        } else if (x < -1 || x >= rgb.width || y < -1 || y >= rgb.height) {
            memcpy(out, line.fill, 3);
        } else {
            bilinear_pixel(rgb, line, out);
        }
    }
}
