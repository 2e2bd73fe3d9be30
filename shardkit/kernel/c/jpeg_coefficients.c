// Annex G of the JPEG standard. A sequential scan is read as a first scan of every coefficient.
#include "jpeg_rewrite.h"

enum { MOST_SCANS = 100, BLOCK_PADDING = 64 * 4 + 16 }; // one block reads no further

// One component of the scan under way.
typedef struct {
    const coefficient_plane *plane;
    huffman_code dc, ac;
    int prediction;
} member;

typedef struct {
    const uint8_t *bytes; // of one restart interval, without stuffing
    int64_t bit, end_bit;
    int first, last; // of the coefficients
    int shift;       // of the bits that it gives
    bool refines;
    int64_t empty_blocks; // from this one on, that have no new coefficients
    int count;
    member members[3];
} scan;

static inline uint64_t peek(const scan *from) {
    uint64_t word;
    memcpy(&word, from->bytes + from->bit / 8, sizeof word);
    return __builtin_bswap64(word) << from->bit % 8;
}

static inline int take_bits(scan *from, int count) {
    int bits = (int)(peek(from) >> 1 >> (63 - count));
    from->bit += count;
    return bits;
}

static inline int take_symbol(scan *from, const huffman_code *code) {
    int length, symbol = find_symbol(code, peek(from), &length);
    from->bit += length;
    return symbol;
}

static inline int take_value(scan *from, int size) {
    int bits = take_bits(from, size);
    return bits < (1 << size) / 2 ? bits + 1 - (1 << size) : bits;
}

static void read_dc(scan *from, member *own, int16_t *values) {
    if (from->refines) {
        values[0] = (int16_t)(values[0] | take_bits(from, 1) << from->shift);
    } else {
        int difference = take_value(from, take_symbol(from, &own->dc) & 15);
        own->prediction = (int16_t)(own->prediction + difference);
        values[0] = (int16_t)(own->prediction * (1 << from->shift));
    }
}

// Passes `zeros` zero coefficients, and returns the place of the next one. Each coefficient on the
// way that is not zero takes one more bit.
static inline int refine(scan *from, int16_t *values, int place, int zeros) {
    for (; place <= from->last && (values[place] || zeros--); place++)
        if (values[place]) {
            int more = take_bits(from, 1) << from->shift;
            values[place] = (int16_t)(values[place] + (values[place] < 0 ? -more : more));
        }
    return place;
}

static void read_ac(scan *from, const member *own, int16_t *values) {
    int place = (int)larger(from->first, 1);
    for (; !from->empty_blocks && place <= from->last; place++) {
        int symbol = take_symbol(from, &own->ac), zeros = symbol >> 4, size = symbol & 15;
        if (!size && zeros < 15) {
            from->empty_blocks = (1 << zeros) + take_bits(from, zeros);
            break;
        }
        int value = take_value(from, size) * (1 << from->shift);
        place = from->refines ? refine(from, values, place, zeros) : place + zeros;
        if (place <= from->last)
            values[place] = (int16_t)value;
    }
    if (from->empty_blocks) {
        from->empty_blocks--;
        if (from->refines)
            refine(from, values, place, 64);
    }
}

// In a scan of one component, an MCU is one block. Returns false if the data has run out.
static bool read_mcu(scan *from, const coefficients *image, int64_t row, int64_t column) {
    for (member *own = from->members; own < from->members + from->count; own++) {
        int across = from->count > 1 ? own->plane->across : 1;
        int down = from->count > 1 ? own->plane->down : 1;
        for (int n = 0; n < across * down; n++) {
            int16_t *values =
                block_at(image, own->plane, row * down + n / across, column * across + n % across);
            if (!from->first)
                read_dc(from, own, values);
            if (from->last)
                read_ac(from, own, values);
            if (from->bit > from->end_bit)
                return false;
        }
    }
    return true;
}

// Reads from `*at`, and leaves that at the marker after the scan.
static bool read_scan(scan *from, const coefficients *image, segment file, int64_t *at,
                      int64_t restart_interval, uint8_t *scratch) {
    int64_t across = image->mcus_across, down = image->mcus_down;
    if (from->count == 1 && from->members[0].plane == image->planes) { // the others have one each
        across = divide_up(image->width, 8);
        down = divide_up(image->height, 8);
    }
    const int64_t interval = restart_interval ? restart_interval : across * down;
    const uint8_t *next = file.bytes + *at;
    for (int64_t mcu = 0; mcu < across * down; mcu++) {
        if (mcu % interval == 0) {
            uint8_t *end = scratch;
            if (!copy_to_marker(&next, file.bytes + file.size, &end))
                return false;
            memset(end, 0, BLOCK_PADDING);
            from->bytes = scratch;
            from->end_bit = 8 * (end - scratch);
            from->bit = from->empty_blocks = 0;
            for (int n = 0; n < from->count; n++)
                from->members[n].prediction = 0;
        }
        if (!read_mcu(from, image, mcu / across, mcu % across))
            return false;
    }
    *at = next - file.bytes - 2;
    return true;
}

static bool read_scan_header(segment part, const coefficients *image, const uint8_t *tables[2][4],
                             scan *found) {
    const int count = found->count = part.size ? part.bytes[0] : 0;
    if (count < 1 || count > image->count || part.size != 4 + 2 * count)
        return false;
    const uint8_t *band = part.bytes + 1 + 2 * count;
    found->first = band[0];
    found->last = band[1];
    found->refines = band[2] >> 4;
    found->shift = band[2] & 15;
    for (int n = 0; n < count; n++) {
        const uint8_t *listed = part.bytes + 1 + 2 * n;
        const uint8_t *dc = tables[0][listed[1] >> 4 & 3], *ac = tables[1][listed[1] & 3];
        member *own = &found->members[n];
        for (own->plane = image->planes; own->plane->id != listed[0]; own->plane++)
            if (own->plane == image->planes + image->count - 1)
                return false;
        if (!found->first && !found->refines && !(dc && make_huffman_code(&own->dc, dc)))
            return false;
        if (found->last && !(ac && make_huffman_code(&own->ac, ac)))
            return false;
    }
    return found->last < 64;
}

// Only the first component may be sampled more finely, as in the files that the kernel decodes.
static bool read_frame(segment part, int64_t file_bytes, coefficients *image) {
    const int count = part.size >= 6 ? part.bytes[5] : 0;
    if (image->count || (count != 1 && count != 3) || part.size != 6 + 3 * count)
        return false;
    int64_t mcu_blocks = 0;
    for (int n = 0; n < count; n++) {
        const uint8_t *listed = part.bytes + 6 + 3 * n;
        int across = count > 1 ? listed[1] >> 4 : 1, down = count > 1 ? listed[1] & 15 : 1;
        if (!across || !down || larger(across, down) > (n ? 1 : 2))
            return false;
        image->planes[n] = (coefficient_plane){listed[0], across, down, NULL};
        mcu_blocks += across * down;
    }
    image->count = count;
    image->height = big_endian(part.bytes + 1, 2);
    image->width = big_endian(part.bytes + 3, 2);
    image->mcus_down = divide_up(image->height, 8 * image->planes[0].down);
    image->mcus_across = divide_up(image->width, 8 * image->planes[0].across);
    // An MCU takes a bit at least, so a header that lies cannot claim much memory.
    const int64_t mcus = image->mcus_down * image->mcus_across;
    int16_t (*blocks)[64] = NULL;
    if (mcus && mcus <= 8 * file_bytes)
        image->memory = blocks = calloc((size_t)(mcus * mcu_blocks), sizeof *blocks);
    for (coefficient_plane *own = image->planes; blocks && own < image->planes + count; own++) {
        own->blocks = blocks;
        blocks += mcus * own->across * own->down;
    }
    return blocks;
}

int next_segment(segment file, int64_t *at, segment *part) {
    while (*at + 2 < file.size && big_endian(file.bytes + *at, 2) == 0xFFFF) // padding
        ++*at;
    if (*at + 2 > file.size || file.bytes[*at] != 0xFF)
        return 0;
    int marker = file.bytes[*at + 1];
    int64_t length = *at + 4 <= file.size ? big_endian(file.bytes + *at + 2, 2) : 0;
    if (marker == END_OF_IMAGE || length < 2 || *at + 2 + length > file.size)
        return marker == END_OF_IMAGE ? marker : 0;
    *part = (segment){file.bytes + *at + 4, length - 2};
    *at += 2 + length;
    return marker;
}

bool read_coefficients(segment file, const jpeg_header *model, coefficients *image) {
    const component *usual = model->components;
    const uint8_t *tables[2][4] = {{usual[0].dc_definition, usual[1].dc_definition},
                                   {usual[0].ac_definition, usual[1].ac_definition}};
    uint8_t *scratch = malloc((size_t)file.size + BLOCK_PADDING);
    int64_t at = 2, restart_interval = 0;
    int marker = 0, scans = 0;
    segment part;
    scan found;
    for (bool is_sound = scratch; is_sound;) {
        marker = next_segment(file, &at, &part);
        if (marker >= BASELINE && marker <= PROGRESSIVE)
            is_sound = read_frame(part, file.size, image);
        else if (marker == HUFFMAN_TABLES)
            is_sound = read_huffman_tables(part, tables);
        else if (marker == RESTART_INTERVAL && part.size == 2)
            restart_interval = big_endian(part.bytes, 2);
        else if (marker == START_OF_SCAN)
            is_sound = ++scans <= MOST_SCANS && read_scan_header(part, image, tables, &found) &&
                       read_scan(&found, image, file, &at, restart_interval, scratch);
        else
            is_sound = marker && marker != END_OF_IMAGE;
    }
    free(scratch);
    return marker == END_OF_IMAGE && scans;
}
