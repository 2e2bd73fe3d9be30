// Operations on a finished crop, in place and in integers, as torchvision defines them.
#pragma once

#include "kernel.h"
#include "routines.h"

struct canvas {
    uint8_t *pixels; // [height, width, channels]
    int64_t height, width, channels;
};

// A line through the source of a warp, with SK_WARP_BITS fractional bits, and what lies outside.
struct track {
    int64_t x, y, step_x, step_y;
    uint8_t fill[4];
};

// Changes of level that are still to be made. Any number of them cost one pass.
typedef struct {
    uint8_t tables[3][256];
    bool is_pending;
} levels;

static inline int64_t row_bytes(const canvas *image) {
    return image->width * image->channels;
}

static inline int64_t canvas_bytes(const canvas *image) {
    return image->height * row_bytes(image);
}

// `fill` if the place is outside.
ALWAYS_INLINE const uint8_t *pixel_at(canvas image, int64_t x, int64_t y, const uint8_t *fill) {
    bool is_inside = ((uint64_t)x < (uint64_t)image.width) & ((uint64_t)y < (uint64_t)image.height);
    return is_inside ? image.pixels + (y * image.width + x) * image.channels : fill;
}

bool is_possible(const sk_operation *operation, const canvas *image);

// Checks every argument, and then applies a crop's operations to its output.
sk_status augment(buffer *scratch, const augment_routines *run, const sk_crop *crop,
                  int64_t channels, uint8_t *output);

// levels.c
void reset_levels(levels *pending);
// Returns false if the operation is not a change of level.
bool change_levels(levels *pending, const augment_routines *run, const canvas *image,
                   const sk_operation *operation);
void apply_levels(levels *pending, const augment_routines *run, const canvas *image);

// warp.c. `source` is a copy of the pixels, with 2 bytes to spare after it.
void warp(const canvas *source, const augment_routines *run, const sk_operation *operation,
          uint8_t *out);
