#include "huffman.h"

uint8_t ZIGZAG[64];

void initialize_huffman(void) {
    int count = 0;
    for (int diagonal = 0; diagonal < 15; diagonal++)
        for (int along = 0; along <= diagonal; along++) {
            int row = diagonal % 2 ? along : diagonal - along, column = diagonal - row;
            if (row < 8 && column < 8)
                ZIGZAG[count++] = (uint8_t)(8 * row + column);
        }
}

void initialize_lanes(lanes *all) {
    for (int position = 0; position < POSITIONS; position++) {
        int number = position / BLOCK_POSITIONS, passed = position % BLOCK_POSITIONS;
        // An end of block stores its 0 in the last coefficient. A run that overshoots stores its
        // value there too, which is what libjpeg does.
        all->places[position].coefficient =
            (uint16_t)(64 * number + ZIGZAG[clamp(passed - 1, 0, 63)]);
        all->places[position].onward =
            (uint16_t)(passed < 64 ? position : (number + 1) * BLOCK_POSITIONS);
    }
    // An idle lane's count of bits is one that a shift takes for 0.
    for (int index = 0; index < LOOKUP_ENTRIES; index++)
        all->idle[index] = (entry){.bits = 64};
    for (int number = 0; number < LANE_COUNT; number++) {
        lane *reader = &all->lanes[number];
        reader->lookups[0] = all->idle;
        for (int position = POSITIONS - 64; position < POSITIONS; position += ZONE_POSITIONS)
            reader->lookups[position / ZONE_POSITIONS] = all->stop;
        make_idle(reader);
    }
}

static void add_single(huffman_table *table, int symbol, int length, uint32_t code) {
    int size = symbol & 15;
    int spare_bits = LOOKUP_BITS - length - (size > 0); // the first magnitude bit is the sign
    if (spare_bits < 0 || length + size > MOST_LOOKUP_BITS)
        return;
    entry *entries = &table->singles[code << (LOOKUP_BITS - length)];
    for (int positive = 0; positive <= (size > 0); positive++) {
        entry made = make_entry(symbol, table->is_dc, length, code, positive);
        made.first_value = (int16_t)spare_bits; // never kept, so `add_pairs` may read it
        for (int count = 1 << spare_bits; count > 0; count--)
            *entries++ = made;
    }
}

static void add_pairs(huffman_table *table) {
    for (int index = 0; index < LOOKUP_ENTRIES; index++) {
        entry first = table->pairs[index] = table->singles[index];
        if (!first.bits || first.bits >= LOOKUP_BITS || first.advance == 64)
            continue;
        entry second = table->singles[index << first.bits & (LOOKUP_ENTRIES - 1)];
        int bits = first.bits + second.bits, consumed = index >> (LOOKUP_BITS - first.bits);
        bool is_known = second.bits && second.first_value >= first.bits;
        if (is_known && bits <= MOST_LOOKUP_BITS)
            table->pairs[index] = (entry){(uint8_t)bits,
                                          (uint8_t)(64 - bits),
                                          first.advance,
                                          (uint8_t)(first.advance + second.advance),
                                          (int16_t)(consumed + first.offset),
                                          (uint16_t)(second.offset - (consumed << second.bits))};
    }
}

int definition_bytes(const uint8_t *definition) {
    int bytes = 16;
    for (int length = 0; length < 16; length++)
        bytes += definition[length];
    return bytes;
}

bool make_huffman_code(huffman_code *code, const uint8_t *definition) {
    memcpy(code->definition, definition, (size_t)definition_bytes(definition));
    uint32_t first = 0;
    for (int length = 1, index = 16; length <= 16; index += definition[length++ - 1]) {
        uint32_t end = first + definition[length - 1];
        if (end >= 1u << length) // no code may be all ones
            return false;
        code->first_index[length] = index - (int32_t)first;
        code->limits[length] = end << (16 - length);
        first = end << 1;
    }
    return true;
}

static bool build(huffman_table *table, const uint8_t *definition) {
    if (!make_huffman_code(&table->code, definition))
        return false;
    memset(table->singles, 0, sizeof table->singles);
    for (int length = 1, index = 16; length <= 16; length++)
        for (int left = definition[length - 1]; left > 0; left--, index++) {
            if (table->is_dc && definition[index] > 15)
                return false;
            add_single(table, definition[index], length,
                       (uint32_t)(index - table->code.first_index[length]));
        }
    if (!table->is_dc)
        add_pairs(table);
    return true;
}

const huffman_table *acquire_table(lanes *all, int number, const uint8_t *definition, bool is_dc) {
    int bytes = definition_bytes(definition);
    huffman_table *table;
    for (table = all->pool; table < all->pool + POOLED_TABLES; table++)
        if (table->definition_bytes == bytes && table->is_dc == is_dc &&
            !memcmp(table->code.definition, definition, (size_t)bytes)) {
            table->users |= 1u << number;
            return table;
        }
    do
        table = &all->pool[all->next_to_replace = (all->next_to_replace + 1) % POOLED_TABLES];
    while (table->users);
    table->is_dc = is_dc;
    table->definition_bytes = 0;
    if (!build(table, definition))
        return NULL;
    table->definition_bytes = bytes;
    table->users = 1u << number;
    return table;
}

void release_tables(lanes *all, int number) {
    for (int index = 0; index < POOLED_TABLES; index++)
        all->pool[index].users &= ~(1u << number);
}

void use_tables(lanes *all, int number, const huffman_table *const dc[],
                const huffman_table *const ac[], int mcu_blocks) {
    lane *reader = &all->lanes[number];
    for (int index = 0; index < CHUNK_BLOCKS; index++) {
        const huffman_table *own_dc = reader->tables[2 * index + 1] = dc[index % mcu_blocks];
        const huffman_table *own_ac = reader->tables[2 * index + 2] = ac[index % mcu_blocks];
        // Four zones end the block before. A symbol advances by up to 16, so the last has singles.
        for (int zone = 0; zone < 8; zone++)
            reader->lookups[8 * index + 4 + zone] = zone < 4   ? own_dc->singles
                                                    : zone < 7 ? own_ac->pairs
                                                               : own_ac->singles;
    }
}

void seek(lane *reader, const uint8_t *start, int64_t bit) {
    reader->next = start + bit / 8;
    reader->bits = 1u << bit % 8;
}

int64_t bits_read(const lane *reader, const uint8_t *start) {
    return 8 * (reader->next - start) + __builtin_ctzll(reader->bits);
}

int16_t *begin_chunk(lane *reader, int blocks) {
    int skipped = CHUNK_BLOCKS - blocks; // so that every chunk ends at the same position
    reader->position = (size_t)(skipped * BLOCK_POSITIONS + 64);
    return memset(&reader->coefficients[64 * (skipped + 1)], 0, (size_t)blocks * 128);
}

void make_idle(lane *reader) {
    static const uint8_t NOTHING[8] = {0};
    seek(reader, NOTHING, 0);
    reader->position = IDLE_POSITION;
}
