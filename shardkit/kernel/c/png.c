#include "png.h"

enum { NONE, SUB, UP, AVERAGE, PAETH };
enum { GREY = 0, RGB = 2 };
enum {
    WIDTH_AT = 16,
    HEIGHT_AT = 20,
    DEPTH_AT = 24,
    COLOUR_AT = 25,
    METHODS_AT = 26,
    CHUNKS_AT = 33
};
enum { CHUNK_FRAMING = 12, ZLIB_HEADER = 2, MOST_INFLATION = 1032 };

// Joins the content of the data chunks. Returns its size, or -1 if the chunks are not all there.
static int64_t join_data(segment file, uint8_t *joined) {
    int64_t size = 0;
    for (int64_t at = CHUNKS_AT; at + CHUNK_FRAMING <= file.size;) {
        const uint8_t *chunk = file.bytes + at;
        int64_t length = big_endian(chunk, 4);
        if ((at += CHUNK_FRAMING + length) > file.size)
            break;
        if (!memcmp(chunk + 4, "IEND", 4))
            return size;
        if (!memcmp(chunk + 4, "IDAT", 4)) {
            memcpy(joined + size, chunk + 8, (size_t)length);
            size += length;
        }
    }
    return -1;
}

sk_status open_png(png_decoder *decoder, segment file, picture *image) {
    const uint8_t *data = file.bytes;
    if (file.size < CHUNKS_AT || !begins_with(file, "\x89PNG\r\n\x1A\n\0\0\0\rIHDR", WIDTH_AT))
        return SK_UNSUPPORTED;
    if (big_endian(data + WIDTH_AT, 4) != image->width ||
        big_endian(data + HEIGHT_AT, 4) != image->height)
        return SK_DAMAGED;
    bool has_planes = data[COLOUR_AT] == GREY || (data[COLOUR_AT] == RGB && image->count == 3);
    if (data[DEPTH_AT] != 8 || !has_planes || big_endian(data + METHODS_AT, 3))
        return SK_UNSUPPORTED;
    image->count = data[COLOUR_AT] == GREY ? 1 : 3;
    uint8_t *joined = reserve(&decoder->for_deflated, (size_t)file.size + DEFLATED_PADDING);
    if (!joined)
        return SK_NO_MEMORY;
    int64_t size = join_data(file, joined);
    // Deflate can only shrink so far, so a header that lies cannot claim much memory.
    if (size < ZLIB_HEADER || image->height * image->width * image->count > MOST_INFLATION * size)
        return SK_DAMAGED;
    memset(joined + size, 0, DEFLATED_PADDING);
    decoder->deflated_bytes = (size_t)size - ZLIB_HEADER;
    bool is_plain_deflate = (joined[0] & 15) == 8 && !(joined[1] & 32);
    return is_plain_deflate ? SK_OK : SK_DAMAGED;
}

// With the byte that names its filter.
static int64_t row_bytes(const picture *image) {
    return 1 + image->width * image->count;
}

bool start_png(png_decoder *decoder, const picture *target) {
    const size_t stride = (size_t)row_bytes(target);
    const size_t size = (size_t)target->planes[0].held.rows.end * stride;
    uint8_t *above = reserve(&decoder->for_rows, stride + size + INFLATED_PADDING);
    if (!above)
        return false;
    memset(above, 0, stride); // what the filters take to lie above the image
    decoder->target = target;
    start_inflating(&decoder->stream, (uint8_t *)decoder->for_deflated.memory + ZLIB_HEADER,
                    decoder->deflated_bytes, above + stride, size);
    return true;
}

static inline int paeth(int left, int above, int corner) {
    int to_left = abs(above - corner), to_above = abs(left - corner);
    int to_corner = abs(left + above - 2 * corner);
    int other = to_above <= to_corner ? above : corner;
    return to_left <= to_above && to_left <= to_corner ? left : other;
}

// Returns false if there is no such filter. Builds use only Sub.
static bool unfilter(const routines *run, int kind, uint8_t *restrict row, const uint8_t *above,
                     int64_t count, int64_t channels) {
    if (kind == SUB) {
        run->add_left(row, count, channels);
    } else if (kind == UP) {
        for (int64_t n = 0; n < count; n++)
            row[n] = (uint8_t)(row[n] + above[n]);
    } else if (kind == AVERAGE || kind == PAETH) {
        for (int64_t n = 0; n < count; n++) {
            int left = n < channels ? 0 : row[n - channels];
            int corner = n < channels ? 0 : above[n - channels];
            row[n] = (uint8_t)(row[n] + (kind == PAETH ? paeth(left, above[n], corner)
                                                       : (left + above[n]) / 2));
        }
    }
    return kind <= PAETH;
}

sk_status finish_png(png_decoder *decoder, const routines *run) {
    if (decoder->stream.has_failed)
        return SK_DAMAGED;
    const picture *image = decoder->target;
    const box held = image->planes[0].held;
    const int64_t stride = row_bytes(image), channels = image->count;
    uint8_t *rows = decoder->stream.first;
    int64_t number = held.rows.first;
    while (number > 0 && rows[number * stride] > SUB) // that row needs the one above
        number--;
    for (; number < held.rows.end; number++) {
        uint8_t *row = rows + number * stride + 1;
        if (!unfilter(run, row[-1], row, row - stride, held.columns.end * channels, channels))
            return SK_DAMAGED;
        if (number >= held.rows.first)
            store_row(run, image, number, row);
    }
    return SK_OK;
}
