// From a picture's planes to a crop's pixels: along the rows, then down them, and colour last.
#pragma once

#include "picture.h"
#include "routines.h"

typedef struct {
    buffer for_filters[2][2]; // of the first plane and of the others; columns and rows
    buffer for_between[3];
    buffer for_lines;
} resizer;

void initialize_resize(void);

static inline box box_of(const sk_crop *crop) {
    return (box){{crop->top, crop->top + crop->height}, {crop->left, crop->left + crop->width}};
}

// The picture must hold the samples for the crop's box.
sk_status draw_crop(resizer *scratch, const routines *run, const picture *image,
                    const sk_crop *crop, const sk_options *options, uint8_t *output);
void trim_resizer(resizer *scratch, size_t keep_bytes);
