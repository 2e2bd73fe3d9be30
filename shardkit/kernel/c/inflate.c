// Deflate's blocks and codes, as RFC 1951 defines them.
#include "inflate.h"

enum { END_OF_BLOCK = 256, LAST_LENGTH = 285, DISTANCE_SYMBOLS = 30, LONGEST_CODE = 15 };
enum { STORED, FIXED, DYNAMIC };

static uint32_t take_bits(inflater *stream, int count) {
    uint64_t bits = bits_at(stream->deflated, stream->bit);
    stream->bit += (size_t)count;
    return (uint32_t)bits & ((1u << count) - 1);
}

// Returns false if there are more codes of some length than there is room for.
static bool make_code(prefix_code *code, const uint8_t *lengths, int symbols) {
    memset(code->counts, 0, sizeof code->counts);
    for (int symbol = 0; symbol < symbols; symbol++)
        code->counts[lengths[symbol]]++;
    code->limits[0] = 0;
    int places[LONGEST_CODE + 1], used = 0, room = 1;
    for (int length = 1; length <= LONGEST_CODE; used += code->counts[length++]) {
        if ((room = 2 * room - code->counts[length]) < 0)
            return false;
        const int end = (1 << length) - room;
        code->limits[length] = (uint16_t)(end << (LONGEST_CODE - length));
        code->first_index[length] = (int16_t)(used - (end - code->counts[length]));
        places[length] = used;
    }
    for (int symbol = 0; symbol < symbols; symbol++)
        if (lengths[symbol])
            code->symbols[places[lengths[symbol]]++] = (uint16_t)symbol;
    return true;
}

// The lowest 15 bits, in the opposite order.
static uint16_t reversed_prefix(uint64_t bits) {
    uint32_t turned = __builtin_bswap16((uint16_t)bits);
    turned = (turned & 0x0F0F) << 4 | (turned >> 4 & 0x0F0F);
    turned = (turned & 0x3333) << 2 | (turned >> 2 & 0x3333);
    return (uint16_t)(((turned & 0x5555) << 1 | (turned >> 1 & 0x5555)) >> 1);
}

// -1 if the next bits are no code.
ALWAYS_INLINE int take_symbol(inflater *stream, const prefix_code *code) {
    const uint16_t prefix = reversed_prefix(bits_at(stream->deflated, stream->bit));
    uint16_t length = 0;
    _Pragma("GCC unroll 1") // so that it becomes vector code
        for (int shorter = 0; shorter <= LONGEST_CODE; shorter++) length =
            (uint16_t)(length + (prefix >= code->limits[shorter]));
    if (length > LONGEST_CODE)
        return -1;
    stream->bit += length;
    return code->symbols[code->first_index[length] + (prefix >> (LONGEST_CODE - length))];
}

// Lengths and distances are coded alike: a group of symbols for each number of extra bits.
static int extra_bits(int number, int group) {
    return (int)larger(number / group - 1, 0);
}

static int base_of(int number, int group) {
    return number < group ? number : (group + number % group) << extra_bits(number, group);
}

// A symbol whose code fits in a lookup. `code` has its first bit lowest, as the stream does.
typedef struct {
    int symbol, length;
    uint32_t code;
} short_code;

static int list_short_codes(const prefix_code *code, short_code found[MOST_SYMBOLS]) {
    int count = 0;
    for (int length = 1; length <= INFLATE_BITS; length++)
        for (int n = 0; n < code->counts[length]; n++, count++) {
            uint32_t prefix = (uint32_t)(count - code->first_index[length])
                              << (LONGEST_CODE - length);
            found[count] = (short_code){code->symbols[count], length, reversed_prefix(prefix)};
        }
    return count;
}

// `literals` holds a table for each width below INFLATE_BITS, at 2 to the power of that width. It
// gives the literals that end within so many bits.
static void fill_after(phrase *table, int width, const phrase *literals, uint32_t code,
                       phrase head) {
    // Counting a literal as two bits at least keeps their number within MOST_LITERALS.
    const int rest = width - (int)larger(head.bits, 2), shift = head.run ? 0 : 8;
    const uint64_t text = ((uint64_t)1 << 8 * MOST_LITERALS) - 1;
    if (rest < 0)
        return;
    const phrase *tails = literals + (1 << rest);
    const uint32_t last_tail = (1u << rest) - 1, count = 1u << (width - head.bits);
    for (uint32_t n = 0; n < count; n++) {
        uint64_t tail = tails[n & last_tail].word;
        table[code | n << head.bits].word = head.word + ((tail & text) << shift) + (tail & ~text);
    }
}

static void fill_literals(phrase *table, int width, const phrase *literals, const short_code *codes,
                          int count) {
    memset(table, 0, sizeof *table << width);
    for (const short_code *one = codes; one < codes + count && one->length <= width; one++)
        if (one->symbol < END_OF_BLOCK)
            fill_after(table, width, literals, one->code,
                       (phrase){.literals = {(uint8_t)one->symbol},
                                .bytes = 1,
                                .bits = (uint8_t)one->length});
}

static void fill_phrases(inflater *stream) {
    short_code codes[MOST_SYMBOLS], distances[MOST_SYMBOLS];
    phrase literals[1 << (INFLATE_BITS - 1)];
    int count = list_short_codes(&stream->lengths, codes);
    for (int width = 0; count && width <= INFLATE_BITS - larger(codes[0].length, 2); width++)
        fill_literals(literals + (1 << width), width, literals, codes, count);
    fill_literals(stream->phrases, INFLATE_BITS, literals, codes, count);

    // A run is a match at a distance of 1. Where that is common, it has the first code.
    bool has_runs = list_short_codes(&stream->distances, distances) && !distances[0].symbol;
    for (const short_code *one = codes; has_runs && one < codes + count; one++) {
        int number = one->symbol - END_OF_BLOCK - 1, extra = extra_bits(number, 4);
        int bits = one->length + extra + distances[0].length;
        for (int more = 0; number >= 0 && bits <= INFLATE_BITS && more < 1 << extra; more++) {
            int run = 3 + base_of(number, 4) + more;
            if (run <= MOST_SHORT_RUN)
                fill_after(
                    stream->phrases, INFLATE_BITS, literals,
                    one->code | (uint32_t)more << one->length,
                    (phrase){.run = (uint8_t)run, .bytes = (uint8_t)run, .bits = (uint8_t)bits});
        }
    }
}

static bool read_code_lengths(inflater *stream, uint8_t *lengths, int count) {
    static const uint8_t ORDER[19] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                      11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t own_lengths[19] = {0};
    for (uint32_t n = 0, given = take_bits(stream, 4) + 4; n < given; n++)
        own_lengths[ORDER[n]] = (uint8_t)take_bits(stream, 3);
    prefix_code code;
    if (!make_code(&code, own_lengths, 19))
        return false;
    for (int done = 0, repeats; done < count; done += repeats) {
        int symbol = take_symbol(stream, &code);
        repeats = symbol < 16    ? 1
                  : symbol == 18 ? 11 + (int)take_bits(stream, 7)
                                 : 3 + (int)take_bits(stream, symbol - 14);
        if (symbol < 0 || (symbol == 16 && !done) || repeats > count - done ||
            stream->bit > stream->end_bit)
            return false;
        memset(lengths + done,
               symbol < 16    ? symbol
               : symbol == 16 ? lengths[done - 1]
                              : 0,
               (size_t)repeats);
    }
    return true;
}

static bool read_codes(inflater *stream, bool are_fixed) {
    uint8_t lengths[MOST_SYMBOLS + 32];
    int first = MOST_SYMBOLS, second = 32;
    if (are_fixed) {
        for (int n = 0; n < first + second; n++)
            lengths[n] = n < 144 ? 8 : n < 256 ? 9 : n < 280 ? 7 : n < first ? 8 : 5;
    } else {
        first = 257 + (int)take_bits(stream, 5);
        second = 1 + (int)take_bits(stream, 5);
        if (!read_code_lengths(stream, lengths, first + second))
            return false;
    }
    if (!make_code(&stream->lengths, lengths, first) ||
        !make_code(&stream->distances, lengths + first, second))
        return false;
    fill_phrases(stream);
    return true;
}

static bool copy_stored(inflater *stream) {
    stream->bit = (size_t)round_up((int64_t)stream->bit, 8);
    size_t size = take_bits(stream, 16), check = take_bits(stream, 16);
    if ((size ^ check) != 0xFFFF || stream->bit + 8 * size > stream->end_bit)
        return false;
    size_t wanted = (size_t)smaller((int64_t)size, stream->end - stream->out);
    memcpy(stream->out, stream->deflated + stream->bit / 8, wanted);
    stream->out += wanted;
    stream->bit += 8 * size;
    return true;
}

// Goes on to the next block that has codes, or to the end of the output. Returns false for a fault.
static bool begin_block(inflater *stream) {
    while (stream->out < stream->end) {
        if (stream->is_last_block || stream->bit > stream->end_bit)
            return false;
        stream->is_last_block = take_bits(stream, 1);
        uint32_t kind = take_bits(stream, 2);
        if (kind != STORED)
            return kind <= DYNAMIC && read_codes(stream, kind == FIXED);
        if (!copy_stored(stream))
            return false;
    }
    return true;
}

static bool copy_match(inflater *stream, int symbol) {
    int number = symbol - END_OF_BLOCK - 1;
    int64_t length = symbol == LAST_LENGTH
                         ? 258
                         : 3 + base_of(number, 4) + (int)take_bits(stream, extra_bits(number, 4));
    if ((number = take_symbol(stream, &stream->distances)) < 0 || number >= DISTANCE_SYMBOLS)
        return false;
    int64_t distance = 1 + base_of(number, 2) + (int)take_bits(stream, extra_bits(number, 2));
    uint8_t *out = stream->out;
    if (distance > out - stream->first)
        return false;
    length = smaller(length, stream->end - out);
    if (distance == 1)
        memset(out, out[-1], (size_t)length);
    else if (distance >= 8)
        for (int64_t n = 0; n < length; n += 8)
            memcpy(out + n, out + n - distance, 8);
    else
        for (int64_t n = 0; n < length; n++)
            out[n] = out[n - distance];
    stream->out += length;
    return true;
}

static bool take_one(inflater *stream) {
    int symbol = take_symbol(stream, &stream->lengths);
    if (symbol < 0 || symbol > LAST_LENGTH)
        return false;
    if (symbol >= END_OF_BLOCK)
        return symbol == END_OF_BLOCK ? begin_block(stream) : copy_match(stream, symbol);
    *stream->out++ = (uint8_t)symbol;
    return true;
}

bool inflate_slowly(inflater *stream) {
    if (stream->out < stream->end)
        stream->has_failed = !take_one(stream) || stream->bit > stream->end_bit;
    return !stream->has_failed && stream->out < stream->end;
}

void start_inflating(inflater *stream, const uint8_t *deflated, size_t size, uint8_t *out,
                     size_t out_size) {
    stream->deflated = deflated;
    stream->bit = 0;
    stream->end_bit = 8 * size;
    stream->first = stream->out = out;
    stream->end = out + out_size;
    stream->is_last_block = false;
    if ((stream->has_failed = !begin_block(stream) || stream->bit > stream->end_bit))
        stream->end = stream->out;
}
