#include "jpeg.h"

enum { MOST_SIDE = 65500, OUR_TABLE_AT = 20 };

// What earlier segments have defined, for the scan to choose from.
typedef struct {
    const uint8_t *quantization[4]; // each from its byte of precision and number
    const uint8_t *huffman[2][4];
    const uint8_t *frame_components; // three bytes each: id, sampling, quantization table
    bool has_jfif, has_adobe;
} definitions;

// Each of the readers below returns whether the kernel can still decode the file.

static bool read_frame(segment part, sk_header *facts, definitions *defined) {
    int64_t count = facts->components;
    if (defined->frame_components || (count != 1 && count != 3) || part.size != 6 + 3 * count)
        return false;
    const uint8_t *list = defined->frame_components = part.bytes + 6;
    int across = list[1] >> 4, down = list[1] & 15;
    if (across < 1 || across > 2 || down < 1 || down > 2)
        return false;
    if (count == 3 && (list[4] != 0x11 || list[7] != 0x11))
        return false;
    facts->mcu_width = 8 * across;
    facts->mcu_height = 8 * down;
    bool distinct = count == 1 || (list[0] != list[3] && list[0] != list[6] && list[3] != list[6]);
    return distinct && larger(facts->height, facts->width) <= MOST_SIDE;
}

static bool read_quantization_tables(segment part, definitions *defined) {
    for (int64_t at = 0; at < part.size;) {
        int precision = part.bytes[at] >> 4, number = part.bytes[at] & 15;
        int64_t end = at + 1 + 64 * (precision + 1);
        if (precision > 1 || number > 3 || end > part.size)
            return false;
        defined->quantization[number] = part.bytes + at;
        at = end;
    }
    return true;
}

bool read_huffman_tables(segment part, const uint8_t *found[2][4]) {
    for (int64_t at = 0; at < part.size;) {
        int kind = part.bytes[at] >> 4, number = part.bytes[at] & 15;
        if (kind > 1 || number > 3 || at + 17 > part.size)
            return false;
        int bytes = definition_bytes(part.bytes + at + 1);
        if (bytes > MOST_DEFINITION_BYTES || at + 1 + bytes > part.size)
            return false;
        found[kind][number] = part.bytes + at + 1;
        at += 1 + bytes;
    }
    return true;
}

static bool read_scan_header(segment part, const definitions *defined, jpeg_header *header) {
    int64_t count = header->facts.components;
    const uint8_t *in_frame = defined->frame_components;
    if (!in_frame || part.size != 4 + 2 * count || part.bytes[0] != count ||
        memcmp(part.bytes + 1 + 2 * count, "\0\x3F\0", 3)) // every coefficient, in full
        return false;
    bool named_rgb = count == 3 && in_frame[0] == 'R' && in_frame[3] == 'G' && in_frame[6] == 'B';
    if (named_rgb && !defined->has_jfif && !defined->has_adobe)
        return false;
    for (int number = 0; number < count; number++, in_frame += 3) {
        const uint8_t *in_scan = part.bytes + 1 + 2 * number;
        int dc = in_scan[1] >> 4, ac = in_scan[1] & 15;
        if (in_scan[0] != in_frame[0] || dc > 3 || ac > 3 || in_frame[2] > 3)
            return false;
        component *channel = &header->components[number];
        channel->dc_definition = defined->huffman[0][dc];
        channel->ac_definition = defined->huffman[1][ac];
        const uint8_t *table = defined->quantization[in_frame[2]];
        if (!table || !channel->dc_definition || !channel->ac_definition)
            return false;
        int bytes = 1 + (table[0] >> 4);
        for (int index = 0; index < 64; index++)
            channel->quantizers[ZIGZAG[index]] =
                (int16_t)big_endian(table + 1 + bytes * index, bytes);
    }
    return true;
}

static bool read_segment(int marker, segment part, int64_t at, definitions *defined,
                         jpeg_header *header) {
    sk_header *facts = &header->facts;
    switch (marker) {
    case BASELINE:
    case EXTENDED:
        return read_frame(part, facts, defined);
    case QUANTIZATION_TABLES:
        return read_quantization_tables(part, defined);
    case HUFFMAN_TABLES:
        return read_huffman_tables(part, defined->huffman);
    case RESTART_INTERVAL:
        facts->restart_interval = big_endian(part.bytes, 2);
        return part.size == 2;
    case START_OF_SCAN:
        return header->supported && read_scan_header(part, defined, header);
    case JFIF:
        if (part.size < 14 || !begins_with(part, "JFIF", 5))
            return true;
        defined->has_jfif = true;
        return part.bytes[5] == 1; // its major version
    case EXIF:
        if (!facts->exif_bytes && begins_with(part, "Exif\0", 6)) { // only the first counts
            facts->exif_at = at;
            facts->exif_bytes = part.size;
        }
        return true;
    case ENTRY_TABLE:
        if (at == OUR_TABLE_AT + 4 && begins_with(part, "shardkit", 8))
            header->entry_table = (segment){part.bytes + 8, part.size - 8};
        return true;
    case ADOBE:
        if (part.size < 12 || !begins_with(part, "Adobe", 5))
            return true;
        defined->has_adobe = true;
        return part.bytes[11] == 1 || facts->components == 1; // 1 is YCbCr
    default:
        return (marker > JFIF && marker <= LAST_APPLICATION) || marker == COMMENT;
    }
}

// The walk is lenient, since the facts are wanted of files that only a library can decode.
bool read_jpeg_header(const uint8_t *data, int64_t size, jpeg_header *header) {
    *header = (jpeg_header){.supported = true};
    sk_header *facts = &header->facts;
    definitions defined = {0};
    int precision = 0;
    if (size < 2 || data[0] != 0xFF || data[1] != 0xD8)
        return false;
    // Ten bytes hold a marker, a length, and the six that may be read whatever the length says.
    for (int64_t at = 2; at + 10 <= size && data[at] == 0xFF;) {
        int marker = data[at + 1];
        if (marker == 0xFF) { // padding
            at++;
            continue;
        }
        int64_t start = at + 4, end = at + 2 + big_endian(data + at + 2, 2);
        if (marker >= BASELINE && marker <= PROGRESSIVE) {
            precision = data[start];
            facts->height = big_endian(data + start + 1, 2);
            facts->width = big_endian(data + start + 3, 2);
            facts->components = data[start + 5];
        }
        if (end < start || end > size ||
            !read_segment(marker, (segment){data + start, end - start}, start, &defined, header))
            header->supported = false;
        if (marker == START_OF_SCAN) {
            facts->scan_at = end;
            return precision == 8 && facts->height && facts->width && facts->components;
        }
        at = end;
    }
    return false;
}

int sk_read_header(const uint8_t *data, int64_t size, sk_header *facts) {
    jpeg_header header;
    bool found = read_jpeg_header(data, size, &header);
    *facts = header.facts;
    return found;
}
