// The inner loops of augmentation in plain C.
#include "augment_loops.h"

const augment_routines PORTABLE_AUGMENT = {look_up,   sum_grey, saturate,   turn_hue,    sharpen,
                                           add_bytes, add_sums, write_sums, bilinear_row};
