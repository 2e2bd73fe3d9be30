// CRC32C by a CPU's own instructions. They take up to three cycles, so three stripes go at once and
// are then joined.
#pragma once

#include "buffer.h"

enum { STRIPE_BYTES = 512 };
extern uint32_t AFTER_STRIPE[4][256]; // what each byte of a CRC becomes over a stripe of zeros

static inline uint32_t skip_stripe(uint64_t crc) {
    return AFTER_STRIPE[0][crc & 255] ^ AFTER_STRIPE[1][crc >> 8 & 255] ^
           AFTER_STRIPE[2][crc >> 16 & 255] ^ AFTER_STRIPE[3][crc >> 24 & 255];
}

ALWAYS_INLINE uint64_t word_at(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

ALWAYS_INLINE uint32_t crc32c_inline(uint64_t crc, const uint8_t *data, size_t size,
                                     uint64_t add_word(uint64_t, uint64_t),
                                     uint32_t add_byte(uint32_t, uint8_t)) {
    for (; size >= 3 * STRIPE_BYTES; size -= 3 * STRIPE_BYTES, data += 3 * STRIPE_BYTES) {
        uint64_t first = crc, second = 0, third = 0;
        for (int at = 0; at < STRIPE_BYTES; at += 8) {
            first = add_word(first, word_at(data + at));
            second = add_word(second, word_at(data + STRIPE_BYTES + at));
            third = add_word(third, word_at(data + 2 * STRIPE_BYTES + at));
        }
        crc = skip_stripe(skip_stripe(first) ^ second) ^ third;
    }
    for (; size >= 8; size -= 8, data += 8)
        crc = add_word(crc, word_at(data));
    for (; size; size--)
        crc = add_byte((uint32_t)crc, *data++);
    return (uint32_t)crc;
}
