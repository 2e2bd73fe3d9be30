// Affine warps.
#include "augment.h"

#define ONE ((int64_t)1 << SK_WARP_BITS)

ALWAYS_INLINE void fill_run(uint8_t *out, int64_t count, int64_t channels, const uint8_t *fill) {
    for (int64_t x = 0; x < count; x++)
        memcpy(out + x * channels, fill, (size_t)channels);
}

ALWAYS_INLINE void nearest_row(canvas image, track line, uint8_t *out) {
    int64_t x = line.x + ONE / 2, y = line.y + ONE / 2, channels = image.channels;
    if (line.step_x == ONE && line.step_y == 0) { // a shift, or a shear along the rows
        int64_t left = x >> SK_WARP_BITS, row = y >> SK_WARP_BITS;
        int64_t first = clamp(-left, 0, image.width);
        int64_t end = row >= 0 && row < image.height ? image.width - left : 0;
        end = clamp(end, first, image.width);
        fill_run(out, first, channels, line.fill);
        if (end > first)
            memcpy(out + first * channels, pixel_at(image, left + first, row, NULL),
                   (size_t)((end - first) * channels));
        fill_run(out + end * channels, image.width - end, channels, line.fill);
        return;
    }
    for (int64_t n = 0; n < image.width; n++, x += line.step_x, y += line.step_y) {
        const uint8_t *from = pixel_at(image, x >> SK_WARP_BITS, y >> SK_WARP_BITS, line.fill);
        if (channels == 3 && n + 1 < image.width) // four bytes are one move
            memcpy(out + 3 * n, from, 4);
        else
            memcpy(out + n * channels, from, (size_t)channels);
    }
}

void warp(const canvas *source, const augment_routines *run, const sk_operation *operation,
          uint8_t *out) {
    const int64_t *terms = operation->arguments;
    // With these, the loop is compiled for each number of channels.
    const canvas rgb = {source->pixels, source->height, source->width, 3};
    const canvas grey = {source->pixels, source->height, source->width, 1};
    track line = {.step_x = terms[0], .step_y = terms[3]};
    memcpy(line.fill, &terms[6], sizeof line.fill);
    for (int64_t y = 0; y < source->height; y++, out += row_bytes(source)) {
        line.x = terms[1] * y + terms[2];
        line.y = terms[4] * y + terms[5];
        if (operation->kind == SK_WARP_BILINEAR)
            run->bilinear_row(source, line, out);
        else if (source->channels == 3)
            nearest_row(rgb, line, out);
        else
            nearest_row(grey, line, out);
    }
}
