// Turning a progressive JPEG, or one of several scans, into one that the kernel decodes, with no
// loss. jpeg_coefficients.c reads all of its scans, and jpeg_rewrite.c writes them as one.
//
// libjpeg can do this too, but no package that offers it has wheels for Linux on Arm.
#pragma once

#include "jpeg.h"

typedef struct {
    int id, across, down;  // its blocks in an MCU
    int16_t (*blocks)[64]; // in zigzag order, and whole MCUs of them
} coefficient_plane;

typedef struct {
    int64_t height, width, mcus_down, mcus_across;
    int count;
    coefficient_plane planes[3];
    void *memory; // for the caller to free, whatever the outcome
} coefficients;

// Steps over the segment whose marker is at `*at`, and returns that marker; 0 if it is not whole.
int next_segment(segment file, int64_t *at, segment *part);

// `image` starts as zeros. A table that the file uses and does not define is the model's.
bool read_coefficients(segment file, const jpeg_header *model, coefficients *image);

static inline int16_t *block_at(const coefficients *image, const coefficient_plane *part,
                                int64_t row, int64_t column) {
    return part->blocks[row * image->mcus_across * part->across + column];
}
