// PNG with 8 bits of grey or of RGB, and not interlaced. Its own checksums are not looked at, since
// its record has one.
#pragma once

#include "picture.h"

// One image on its way through one stream.
typedef struct {
    inflater stream;
    buffer for_deflated, for_rows;
    size_t deflated_bytes;
    const picture *target;
} png_decoder;

// Reads the chunks, and sets the number of planes. `image` has its size already, and its `count` is
// the most planes that are wanted. The file is not used afterwards.
sk_status open_png(png_decoder *decoder, segment file, picture *image);

// Readies the stream to inflate the rows down to the last that the planes of `target` hold. Returns
// false if there is no memory.
bool start_png(png_decoder *decoder, const picture *target);

// Call it when the stream has finished. It undoes the filters, and fills the planes.
sk_status finish_png(png_decoder *decoder, const routines *run);
