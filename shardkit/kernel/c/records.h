// Reading and checking TFRecords. format/tfrecord.py has the format, and explains any fault.
#pragma once

#include "kernel.h"
#include "routines.h"

// Reads an image's record from its file and checks it. On success, `data` is the image.
sk_status read_record(const routines *run, const sk_image *image, buffer *memory,
                      const uint8_t **data);
