#include "jpeg.h"

enum { CHECKSUM_BYTES = 4 };

int copy_to_marker(const uint8_t **from, const uint8_t *end, uint8_t **to) {
    for (;;) {
        const uint8_t *found = memchr(*from, 0xFF, (size_t)(end - *from));
        if (!found)
            return 0;
        memcpy(*to, *from, (size_t)(found - *from));
        *to += found - *from;
        while (found < end && *found == 0xFF)
            found++;
        if (found == end)
            return 0;
        *from = found + 1;
        if (*found)
            return *found;
        *(*to)++ = 0xFF;
    }
}

sk_status read_jpeg_scan(const uint8_t *data, int64_t size, const jpeg_header *header,
                         int64_t intervals, jpeg_scan *scan) {
    const uint8_t *from = data + header->facts.scan_at, *end = data + size;
    if (intervals > end - from)
        return SK_DAMAGED;
    uint8_t *bytes = reserve(&scan->for_bytes, (size_t)(end - from) + STREAM_PADDING), *to = bytes;
    int64_t *starts = reserve(&scan->for_starts, (size_t)(intervals + 1) * sizeof *starts);
    if (!bytes || !starts)
        return SK_NO_MEMORY;
    int marker = 0;
    for (int64_t number = 0; number < intervals; number++) {
        if (number && marker != FIRST_RESTART + (number - 1) % 8)
            return SK_DAMAGED;
        starts[number] = 8 * (to - bytes);
        marker = copy_to_marker(&from, end, &to);
    }
    starts[intervals] = 8 * (to - bytes);
    memset(to, 0, STREAM_PADDING);
    scan->bytes = bytes;
    scan->starts = starts;
    scan->entry_points = NULL;
    scan->ends_image = marker == END_OF_IMAGE;
    return marker ? SK_OK : SK_DAMAGED;
}

bool entry_points_hold(const routines *run, const uint8_t *data, int64_t size,
                       const jpeg_header *header) {
    segment table = header->entry_table;
    if (!table.bytes || table.size < CHECKSUM_BYTES)
        return !table.bytes;
    const uint8_t *rest = table.bytes + CHECKSUM_BYTES;
    uint32_t crc = ~run->crc32c(~0u, rest, (size_t)(data + size - rest));
#ifdef SK_FUZZING // a fuzzer cannot forge a checksum, but an attacker can
    crc = (uint32_t)big_endian(table.bytes, CHECKSUM_BYTES);
#endif
    return crc == big_endian(table.bytes, CHECKSUM_BYTES);
}

sk_status use_entry_points(const jpeg_header *header, segment table, int64_t rows,
                           int64_t mcus_across, jpeg_scan *scan) {
    int64_t lead = table.bytes ? SK_SPACING_BYTES : CHECKSUM_BYTES, end = scan->starts[1];
    scan->spacing = table.size >= lead ? big_endian(table.bytes, SK_SPACING_BYTES) : mcus_across;
    if (!table.bytes)
        table = header->entry_table;
    int64_t row_bytes = divide_up(mcus_across, larger(scan->spacing, 1)) * SK_ENTRY_POINT_BYTES;
    if (!scan->spacing || table.size != lead + rows * row_bytes)
        return SK_DAMAGED;
    size_t starts_bytes = (size_t)(rows + 1) * sizeof *scan->starts;
    size_t table_bytes = (size_t)(rows * row_bytes);
    if (!(scan->starts = reserve(&scan->for_starts, starts_bytes + table_bytes)))
        return SK_NO_MEMORY;
    scan->entry_points = memcpy(scan->starts + rows + 1, table.bytes + lead, table_bytes);
    for (size_t at = 0; at < table_bytes; at += SK_ENTRY_POINT_BYTES)
        if (big_endian(scan->entry_points + at, 4) > end)
            return SK_DAMAGED;
    for (int64_t row = 0; row < rows; row++)
        scan->starts[row] = big_endian(scan->entry_points + row * row_bytes, 4);
    scan->starts[rows] = end;
    return SK_OK;
}
