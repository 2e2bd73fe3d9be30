#include "picture.h"

static span span_for(span pixels, int64_t side, int step, int shrink) {
    // Subsampled colour is interpolated, as a whole decode would, from neighbours outside the box.
    int margin = step > shrink;
    return (span){larger(pixels.first / step - margin, 0),
                  smaller(divide_up(pixels.end, step) + margin, divide_up(side, step))};
}

box samples_for(const picture *image, const plane *part, box pixels) {
    return (box){span_for(pixels.rows, image->height, part->step_y, image->shrink),
                 span_for(pixels.columns, image->width, part->step_x, image->shrink)};
}

static span in_whole_blocks(span samples, int side) {
    return (span){samples.first / side * side, round_up(samples.end, side)};
}

static size_t plane_bytes(const plane *part) {
    return (size_t)(part->stride * length_of(part->held.rows) + PLANE_PADDING);
}

static size_t picture_bytes(const picture *image) {
    size_t bytes = 0;
    for (int number = 0; number < image->count; number++)
        bytes += plane_bytes(&image->planes[number]);
    return bytes;
}

size_t lay_out_planes(picture *image, box pixels, const int block_sides[3]) {
    for (int number = 0; number < image->count; number++) {
        plane *part = &image->planes[number];
        box needed = samples_for(image, part, pixels);
        part->held.rows = in_whole_blocks(needed.rows, block_sides[number]);
        part->held.columns = in_whole_blocks(needed.columns, block_sides[number]);
        part->stride = length_of(part->held.columns);
        // The resizer goes down columns, and rows this far apart would compete for cache sets.
        if (part->stride % 128 == 0)
            part->stride += 16;
    }
    return picture_bytes(image);
}

void place_planes(picture *image, uint8_t *memory) {
    for (int number = 0; number < image->count; number++) {
        image->planes[number].samples = memory;
        memory += plane_bytes(&image->planes[number]);
    }
}

void store_row(const routines *run, const picture *image, int64_t row, const uint8_t *pixels) {
    const plane *parts = image->planes;
    const span columns = parts[0].held.columns;
    const int64_t at = (row - parts[0].held.rows.first) * parts[0].stride;
    if (image->count == 1) {
        memcpy(parts[0].samples + at, pixels + columns.first, (size_t)length_of(columns));
    } else {
        uint8_t *to[3] = {parts[0].samples + at, parts[1].samples + at, parts[2].samples + at};
        run->split_rgb(pixels + 3 * columns.first, length_of(columns), to);
    }
}

int sk_reserve(int64_t *cache_bytes, int64_t bytes) {
    int64_t left = __atomic_load_n(cache_bytes, __ATOMIC_RELAXED);
    while (left >= bytes)
        if (__atomic_compare_exchange_n(cache_bytes, &left, left - bytes, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            return true;
    return false;
}

picture *new_cached_picture(const picture *image, size_t bytes, int64_t *cache_bytes) {
    if (!sk_reserve(cache_bytes, (int64_t)(sizeof(picture) + bytes)))
        return NULL;
    picture *copy = malloc(sizeof(picture) + bytes);
    if (copy) {
        *copy = *image;
        place_planes(copy, (uint8_t *)(copy + 1));
    }
    return copy;
}

void discard_cached_picture(picture *image, int64_t *cache_bytes) {
    int64_t bytes = (int64_t)(sizeof(picture) + picture_bytes(image));
    __atomic_fetch_add(cache_bytes, bytes, __ATOMIC_RELAXED);
    free(image);
}

void sk_free_slots(void **slots, int64_t count) {
    for (int64_t number = 0; number < count; number++)
        free(slots[number]);
}
