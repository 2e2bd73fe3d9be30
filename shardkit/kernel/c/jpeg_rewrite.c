#include "jpeg_rewrite.h"

enum { MOST_BLOCK_BYTES = 2 * 4 * 64 + 16 }; // with stuffing, and what comes after the last

// Each symbol's code, and its length, which is 0 if it has none.
typedef struct {
    uint16_t codes[256];
    uint8_t lengths[256];
} code_book;

typedef struct {
    uint8_t *at, *end;
    uint64_t bits;
    int count; // of the lowest bits, which are still to be written
    bool has_failed;
} writer;

static code_book book_of(const uint8_t *definition) {
    code_book book = {0};
    for (int length = 1, index = 16, code = 0; length <= 16; length++, code *= 2)
        for (int left = definition[length - 1]; left > 0; left--, index++, code++) {
            book.codes[definition[index]] = (uint16_t)code;
            book.lengths[definition[index]] = (uint8_t)length;
        }
    return book;
}

static void put_bytes(writer *to, const void *bytes, int64_t size) {
    if ((to->has_failed |= size > to->end - to->at))
        return;
    memcpy(to->at, bytes, (size_t)size);
    to->at += size;
}

static void put_marker(writer *to, int marker, int64_t content_bytes) {
    uint8_t lead[4] = {0xFF, (uint8_t)marker};
    put_big_endian(lead + 2, 2, content_bytes + 2);
    put_bytes(to, lead, sizeof lead);
}

static inline void put_bits(writer *to, uint32_t bits, int count) {
    to->bits = to->bits << count | bits;
    for (to->count += count; to->count >= 8; to->count -= 8)
        if ((*to->at++ = (uint8_t)(to->bits >> (to->count - 8))) == 0xFF)
            *to->at++ = 0;
}

static inline void put_value(writer *to, const code_book *book, int zeros, int value) {
    int size = value ? 32 - __builtin_clz((unsigned)abs(value)) : 0;
    int symbol = 16 * zeros + size % 16;
    if ((to->has_failed |= size > 15 || !book->lengths[symbol]))
        return;
    uint32_t bits = (uint32_t)(value - (value < 0)) & ((1u << size) - 1);
    put_bits(to, (uint32_t)book->codes[symbol] << size | bits, book->lengths[symbol] + size);
}

static void put_block(writer *to, const code_book books[2], const int16_t *values,
                      int *prediction) {
    if ((to->has_failed |= to->end - to->at < MOST_BLOCK_BYTES))
        return;
    put_value(to, &books[0], 0, values[0] - *prediction);
    *prediction = values[0];
    uint64_t nonzero = 0;
    for (int place = 1; place < 64; place++)
        nonzero |= (uint64_t)(values[place] != 0) << place;
    int done = 0;
    for (; nonzero; nonzero &= nonzero - 1) {
        int place = __builtin_ctzll(nonzero), zeros = place - done - 1;
        for (; zeros > 15; zeros -= 16)
            put_value(to, &books[1], 15, 0);
        put_value(to, &books[1], zeros, values[done = place]);
    }
    if (done < 63)
        put_value(to, &books[1], 0, 0);
}

// Everything before the first scan stays, but for what describes the old coding.
static void put_header(writer *to, segment file) {
    put_bytes(to, file.bytes, 2);
    segment part;
    int64_t at = 2;
    for (int marker; (marker = next_segment(file, &at, &part)) != START_OF_SCAN;) {
        bool lists_images = marker > JFIF && begins_with(part, "MPF", 4); // that follow this one
        if (marker == HUFFMAN_TABLES || marker == RESTART_INTERVAL || lists_images)
            continue;
        put_marker(to, marker == PROGRESSIVE ? BASELINE : marker, part.size);
        put_bytes(to, part.bytes, part.size);
    }
}

// Luma has the model's tables number 0, and colour its tables number 1.
static void put_scan(writer *to, const coefficients *image, const jpeg_header *model) {
    code_book books[2][2];
    for (int number = 0; number < smaller(image->count, 2); number++)
        for (int kind = 0; kind < 2; kind++) {
            const component *own = &model->components[number];
            const uint8_t *definition = kind ? own->ac_definition : own->dc_definition;
            books[number][kind] = book_of(definition);
            put_marker(to, HUFFMAN_TABLES, 1 + definition_bytes(definition));
            put_bytes(to, &(uint8_t){(uint8_t)(16 * kind + number)}, 1);
            put_bytes(to, definition, definition_bytes(definition));
        }
    put_marker(to, START_OF_SCAN, 4 + 2 * image->count);
    put_bytes(to, &(uint8_t){(uint8_t)image->count}, 1);
    for (int n = 0; n < image->count; n++)
        put_bytes(to, (uint8_t[2]){(uint8_t)image->planes[n].id, n ? 0x11 : 0}, 2);
    put_bytes(to, "\0\x3F\0", 3); // every coefficient, in full

    int predictions[3] = {0};
    for (int64_t row = 0; row < image->mcus_down; row++)
        for (int64_t column = 0; column < image->mcus_across; column++)
            for (int n = 0; n < image->count; n++) {
                const coefficient_plane *own = &image->planes[n];
                for (int index = 0; index < own->across * own->down; index++)
                    put_block(to, books[n > 0],
                              block_at(image, own, row * own->down + index / own->across,
                                       column * own->across + index % own->across),
                              &predictions[n]);
            }
    if (!to->has_failed)
        put_bits(to, 127, 7); // which fills the last byte
    put_bytes(to, "\xFF\xD9", 2);
}

int64_t sk_make_sequential(const uint8_t *data, int64_t size, const uint8_t *model,
                           int64_t model_size, uint8_t *out, int64_t out_size) {
    const segment file = {data, size};
    jpeg_header usual;
    coefficients image = {0};
    writer to = {.at = out, .end = out + out_size, .has_failed = true};
    if (read_jpeg_header(model, model_size, &usual) && usual.supported &&
        usual.facts.components == 3 && read_coefficients(file, &usual, &image)) {
        to.has_failed = false;
        put_header(&to, file);
        put_scan(&to, &image, &usual);
    }
    free(image.memory);
    return to.has_failed ? 0 : to.at - out;
}
