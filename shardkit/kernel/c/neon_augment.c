// The inner loops of augmentation for 64-bit Arm CPUs. Compilers use NEON for most of the plain C.
#include "augment_loops.h"

#ifdef HAS_NEON_ROUTINES
#include <arm_neon.h>

// One instruction looks up 64 entries, and leaves a byte alone if its index is beyond them.
static void vector_look_up(uint8_t *bytes, int64_t count, const uint8_t table[256]) {
    uint8x16x4_t quarters[4];
    for (int quarter = 0; quarter < 4; quarter++)
        quarters[quarter] = vld1q_u8_x4(table + 64 * quarter);
    int64_t n = 0;
    for (; n + 16 <= count; n += 16) {
        uint8x16_t index = vld1q_u8(bytes + n), found = vqtbl4q_u8(quarters[0], index);
        UNROLLED
        for (int quarter = 1; quarter < 4; quarter++)
            found = vqtbx4q_u8(found, quarters[quarter], index = vsubq_u8(index, vdupq_n_u8(64)));
        vst1q_u8(bytes + n, found);
    }
    look_up(bytes + n, count - n, table);
}

// Each row's pair of pixels is one load.
static inline uint32_t blend_corners(const uint8_t *corner, int64_t stride,
                                     const int32_t weights[4]) {
    uint32x4_t sums = vdupq_n_u32(0);
    for (int row = 0; row < 2; row++) {
        uint16x8_t pair = vmovl_u8(vld1_u8(corner + row * stride));
        sums = vmlal_n_u16(sums, vget_low_u16(pair), (uint16_t)weights[2 * row]);
        sums = vmlal_n_u16(sums, vget_low_u16(vextq_u16(pair, pair, 3)),
                           (uint16_t)weights[2 * row + 1]);
    }
    uint16x4_t pixel = vrshrn_n_u32(sums, CORNER_BITS);
    return vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(pixel, pixel))), 0);
}

static void vector_bilinear_row(const canvas *source, track line, uint8_t *out) {
    bilinear_row_with(source, line, out, blend_corners);
}

const augment_routines NEON_AUGMENT = {vector_look_up, sum_grey,   saturate,
                                       turn_hue,       sharpen,    add_bytes,
                                       add_sums,       write_sums, vector_bilinear_row};
#endif
