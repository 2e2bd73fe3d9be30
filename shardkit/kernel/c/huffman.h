// Huffman decoding of several JPEG streams at once.
//
// Each symbol's place in a stream depends on the one before, so a single stream leaves most of a
// core idle. Here a few lanes take turns, in a loop that does not branch on the kind of symbol.
// Each lane has an image of its own, so no restart markers are needed.
#pragma once

#include "buffer.h"

enum {
    LANE_COUNT = 4,
    LOOKUP_BITS = 10,
    LOOKUP_ENTRIES = 1 << LOOKUP_BITS,
    CHUNK_BLOCKS = 48, // that a lane decodes before it stops; whole MCUs of 1, 3, 4 or 6 blocks
    TURNS_PER_REFILL = 3,
    MOST_LOOKUP_BITS = 56 / TURNS_PER_REFILL,
    // A chunk of the longest symbols reads this far, so streams are padded and never checked.
    STREAM_PADDING = CHUNK_BLOCKS * 64 * 4 + 16,
    MOST_DEFINITION_BYTES = 16 + 256,
};

// A lane's position is 128 times its block, plus how many of the block's coefficients it has
// passed. An end-of-block symbol adds 64. So the position, in zones of 16, tells which lookup is
// next. Block 0 is not in any chunk: a lane starts at its end, and an idle one stays within it.
enum {
    BLOCK_POSITIONS = 128,
    POSITIONS = (CHUNK_BLOCKS + 1) * BLOCK_POSITIONS,
    ZONE_POSITIONS = 16,
    IDLE_POSITION = 1,
};

// What the next bits mean: a symbol and its magnitude bits, perhaps after a whole short symbol.
typedef struct {
    uint8_t bits;          // to consume; 0 where the lookup cannot tell
    uint8_t unused_bits;   // 64 less that
    uint8_t first_advance; // of the position, to the short symbol; or the same as `advance`
    uint8_t advance;
    int16_t first_value;
    uint16_t offset; // added to the consumed bits, it gives the last symbol's value
} entry;

// A canonical Huffman code.
typedef struct {
    uint32_t limits[17];     // for each length, the first 16-bit prefix beyond its codes
    int32_t first_index[17]; // of its symbols, less its first code
    uint8_t definition[MOST_DEFINITION_BYTES]; // as in the file: 16 counts, then the symbols
} huffman_code;

typedef struct {
    entry singles[LOOKUP_ENTRIES];
    entry pairs[LOOKUP_ENTRIES]; // for where the first of two symbols cannot end the block
    huffman_code code;
    bool is_dc;
    int definition_bytes;
    unsigned users; // a bit for each lane
} huffman_table;

typedef struct {
    _Alignas(64) int16_t coefficients[(CHUNK_BLOCKS + 1) * 64];
    const entry *lookups[POSITIONS / ZONE_POSITIONS];
    const huffman_table *tables[POSITIONS / 64]; // that the lookups belong to; null at the end
    const uint8_t *next;
    uint64_t bits; // from `next` on, less those consumed; then a 1, so that zeros count those
    size_t position;
    bool saw_bad_code;
} lane;

// Photos from one source mostly have the same tables, and sharing them keeps them in the L1 cache.
enum { POOLED_TABLES = 6 * LANE_COUNT + 8 };

typedef struct {
    lane lanes[LANE_COUNT];
    struct {
        uint16_t coefficient; // where the symbol that led here is stored
        uint16_t onward;      // the same position; or at a block's end, the start of the next
    } places[POSITIONS];
    huffman_table pool[POOLED_TABLES];
    int next_to_replace;
    entry idle[LOOKUP_ENTRIES], stop[LOOKUP_ENTRIES];
} lanes;

// Where each coefficient of the zigzag order lies in a block's rows.
extern uint8_t ZIGZAG[64];

void initialize_huffman(void);
void initialize_lanes(lanes *all); // from zeroed memory

int definition_bytes(const uint8_t *definition);
bool make_huffman_code(huffman_code *code, const uint8_t *definition); // false if it is not valid

// A table for a lane, until it releases them all. Null if the definition is not valid.
const huffman_table *acquire_table(lanes *all, int number, const uint8_t *definition, bool is_dc);
void release_tables(lanes *all, int number);

// Sets the tables of each block of an MCU.
void use_tables(lanes *all, int number, const huffman_table *const dc[],
                const huffman_table *const ac[], int mcu_blocks);

void seek(lane *reader, const uint8_t *start, int64_t bit);
int64_t bits_read(const lane *reader, const uint8_t *start);

// Readies a lane to decode some blocks, and returns the zeroed memory that they will fill.
int16_t *begin_chunk(lane *reader, int blocks);
void make_idle(lane *reader);

ALWAYS_INLINE uint64_t refill(lane *reader, uint64_t bits) {
    unsigned consumed = (unsigned)__builtin_ctzll(bits);
    reader->next += consumed / 8;
    memcpy(&bits, reader->next, sizeof bits);
    return (__builtin_bswap64(bits) | 1) << consumed % 8;
}

ALWAYS_INLINE entry make_entry(int symbol, bool is_dc, int length, uint32_t code, bool positive) {
    int size = symbol & 15, run = symbol >> 4;
    uint8_t advance = (uint8_t)(is_dc ? 1 : size || run == 15 ? run + 1 : 64);
    uint32_t offset = (positive ? 0 : 1 - (1u << size)) - (code << size);
    return (entry){(uint8_t)(length + size), (uint8_t)(64 - length - size), advance, advance, 0,
                   (uint16_t)offset};
}

// The symbol that begins these bits, and the length of its code. After 17 bits that are no code, it
// is 0, as libjpeg has it.
ALWAYS_INLINE int find_symbol(const huffman_code *code, uint64_t bits, int *length) {
    int found = 1;
    for (int shorter = 1; shorter <= 16; shorter++)
        found += (uint32_t)(bits >> 48) >= code->limits[shorter];
    *length = found;
    return found > 16
               ? 0
               : code->definition[code->first_index[found] + (int32_t)(bits >> (64 - found))];
}

// The entry for a symbol that is too long for the lookups.
ALWAYS_INLINE entry search(lane *reader, const huffman_table *table, uint64_t bits) {
    int length, symbol = find_symbol(&table->code, bits, &length);
    uint32_t code = (uint32_t)(bits >> (64 - length));
    if (length > 16)
        reader->saw_bad_code = true;
    return make_entry(symbol, table->is_dc, length, code, bits << length >> 63);
}

ALWAYS_INLINE void apply(const lanes *all, lane *reader, const entry *found, uint64_t *bits,
                         size_t *position) {
    size_t from = all->places[*position].onward, first = from + found->first_advance;
    int16_t first_value = found->first_value;
    int16_t value = (int16_t)((*bits >> found->unused_bits) + found->offset);
    *bits <<= found->bits & 63;
    *position = from + found->advance;
    reader->coefficients[all->places[first].coefficient] = first_value;
    reader->coefficients[all->places[*position].coefficient] = value;
}

// Returns false, having done nothing, at the end of the lane's chunk.
ALWAYS_INLINE bool take_turn(const lanes *all, lane *reader, uint64_t *bits, size_t *position) {
    const entry *found = &reader->lookups[*position / ZONE_POSITIONS][*bits >> (64 - LOOKUP_BITS)];
    if (__builtin_expect(found->bits != 0, 1)) {
        apply(all, reader, found, bits, position);
        return true;
    }
    const huffman_table *table = reader->tables[*position / 64];
    if (!table)
        return false;
    *bits = refill(reader, *bits);
    entry searched = search(reader, table, *bits);
    apply(all, reader, &searched, bits, position);
    *bits = refill(reader, *bits);
    return true;
}

// Runs until a lane ends its chunk, and returns its number. At least one must not be idle.
// This is inlined once for each instruction set.
ALWAYS_INLINE int decode_symbols_inline(lanes *all) {
    uint64_t bits[LANE_COUNT];
    size_t positions[LANE_COUNT];
    int ended;
    UNROLLED
    for (int n = 0; n < LANE_COUNT; n++) {
        bits[n] = all->lanes[n].bits;
        positions[n] = all->lanes[n].position;
    }
    for (;;) {
        UNROLLED
        for (int n = 0; n < LANE_COUNT; n++)
            bits[n] = refill(&all->lanes[n], bits[n]);
        UNROLLED
        for (int turn = 0; turn < TURNS_PER_REFILL; turn++) {
            UNROLLED
            for (int n = 0; n < LANE_COUNT; n++)
                if (!take_turn(all, &all->lanes[n], &bits[n], &positions[n])) {
                    ended = n;
                    goto save;
                }
        }
    }
save:
    UNROLLED
    for (int n = 0; n < LANE_COUNT; n++) {
        all->lanes[n].bits = bits[n];
        all->lanes[n].position = positions[n];
    }
    return ended;
}
