// Reading and checking TFRecords. format/tfrecord.py has the format, and explains any fault.
#pragma once

#include "kernel.h"
#include "routines.h"

// Reads an image's record from its file and checks it. On success, `head` is the part of its
// payload before the image.
sk_status read_record(const routines *run, const sk_image *image, buffer *memory, segment *head);

// The first value under a key in the head of a payload. Its `bytes` are null if there is none.
segment find_feature(segment head, const char *key);
