// Scratch memory that grows as needed, small arithmetic, and the numbers in a file.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

typedef struct {
    void *memory;
    size_t size;
} buffer;

// Frees the memory if it is more than `keep_bytes`.
static inline void trim(buffer *scratch, size_t keep_bytes) {
    if (scratch->size > keep_bytes) {
        free(scratch->memory);
        *scratch = (buffer){0};
    }
}

// At least `size` bytes of any content, on a cache line's boundary; null if there is no memory.
static inline void *reserve(buffer *scratch, size_t size) {
#ifdef SK_FUZZING // a sanitizer cannot see an overrun into room that is left over
    trim(scratch, 0);
#endif
    if (size > scratch->size) {
        trim(scratch, 0);
        if (posix_memalign(&scratch->memory, 64, size))
            return scratch->memory = NULL;
        scratch->size = size;
    }
    return scratch->memory;
}

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return smaller(larger(value, low), high);
}

static inline int64_t divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return divide_up(value, multiple) * multiple;
}

// Some of a file's bytes.
typedef struct {
    const uint8_t *bytes;
    int64_t size;
} segment;

static inline bool begins_with(segment part, const char *name, int64_t bytes) {
    return part.size >= bytes && !memcmp(part.bytes, name, (size_t)bytes);
}

static inline int64_t big_endian(const uint8_t *data, int bytes) {
    int64_t value = 0;
    while (bytes--)
        value = value << 8 | *data++;
    return value;
}

static inline void put_big_endian(uint8_t *data, int bytes, int64_t value) {
    for (; bytes--; value >>= 8)
        data[bytes] = (uint8_t)value;
}
