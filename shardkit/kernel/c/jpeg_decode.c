// A stream can only be entered at a restart marker or an entry point. With one on every row, a box
// needs the Huffman codes of "-" and "#", and the inverse DCT of "#" alone. With none, it needs
// the codes of ":" as well. Entry points within the rows save some of "-".
//
//     : : : : : : : :
//     - - # # # : : :
//     - - # # # . . .
//     . . . . . . . .
#include "jpeg.h"

// libjpeg reads ahead, and so overlooks a few stray bytes before a marker. Files that have them
// were stored as they are, and must load.
enum { MOST_STRAY_BYTES = 16 };
enum { LEAST_ENTERED_ROWS = 4, LEAST_SPACING = 4 };

static lane *lane_of(const jpeg_decoder *decoder) {
    return &decoder->all->lanes[decoder->lane_number];
}

static bool choose_tables(jpeg_decoder *decoder) {
    const huffman_table *dc[6], *ac[6];
    int luma_blocks = decoder->luma_across * decoder->luma_down, number = decoder->lane_number;
    release_tables(decoder->all, number);
    for (int index = 0; index < decoder->mcu_blocks; index++) {
        const component *channel = &decoder->header.components[larger(index - luma_blocks + 1, 0)];
        dc[index] = acquire_table(decoder->all, number, channel->dc_definition, true);
        ac[index] = acquire_table(decoder->all, number, channel->ac_definition, false);
        if (!dc[index] || !ac[index])
            return false;
    }
    use_tables(decoder->all, number, dc, ac, decoder->mcu_blocks);
    return true;
}

static void choose_planes(jpeg_decoder *decoder, bool planar, picture *image) {
    image->count = (int)smaller(image->count, decoder->header.facts.components);
    image->ycbcr = image->count == 3;
    int side = decoder->block_sides[0] = 8 / image->shrink;
    image->planes[0].step_y = image->planes[0].step_x = image->shrink;
    // Subsampled colour has been halved already, and a planar output wants it halved.
    side = (int)clamp(side * (decoder->mcu_blocks > 3 ? 2 : 1) / (planar ? 2 : 1), 1, 8);
    for (int number = 1; number < 3; number++) {
        decoder->block_sides[number] = side;
        image->planes[number].step_y = 8 * decoder->luma_down / side;
        image->planes[number].step_x = 8 * decoder->luma_across / side;
    }
}

sk_status open_jpeg(jpeg_decoder *decoder, segment file, segment entry_points,
                    const sk_options *options, picture *image) {
    const uint8_t *data = file.bytes;
    const int64_t size = file.size;
    const sk_header *facts = &decoder->header.facts;
    if (!read_jpeg_header(data, size, &decoder->header))
        return SK_UNSUPPORTED;
    if (facts->height != image->height || facts->width != image->width ||
        !entry_points_hold(decoder->run, data, size, &decoder->header))
        return SK_DAMAGED;
    if (!decoder->header.supported)
        return SK_UNSUPPORTED;
    bool grey = facts->components == 1; // which has no MCUs, whatever its sampling factors
    decoder->luma_across = grey ? 1 : (int)facts->mcu_width / 8;
    decoder->luma_down = grey ? 1 : (int)facts->mcu_height / 8;
    decoder->mcu_blocks = decoder->luma_across * decoder->luma_down + (grey ? 0 : 2);
    decoder->mcus_across = divide_up(facts->width, 8 * decoder->luma_across);
    decoder->mcu_count = decoder->mcus_across * divide_up(facts->height, 8 * decoder->luma_down);
    decoder->interval_mcus = facts->restart_interval ? facts->restart_interval : decoder->mcu_count;
    decoder->strict = options->strict;
    if (!choose_tables(decoder))
        return SK_UNSUPPORTED;
    // A block takes two bits at least, so a header that lies cannot claim much memory.
    if (2 * decoder->mcu_count * decoder->mcu_blocks > 8 * size)
        return SK_DAMAGED;
    choose_planes(decoder, options->planar, image);
    int64_t intervals = divide_up(decoder->mcu_count, decoder->interval_mcus);
    sk_status status = read_jpeg_scan(data, size, &decoder->header, intervals, &decoder->scan);
    bool has_table = entry_points.bytes || decoder->header.entry_table.bytes;
    if (status != SK_OK || decoder->strict || facts->restart_interval || !has_table)
        return status;
    decoder->interval_mcus = decoder->mcus_across;
    return use_entry_points(&decoder->header, entry_points,
                            decoder->mcu_count / decoder->mcus_across, decoder->mcus_across,
                            &decoder->scan);
}

// The first MCU from `mcu` on that has to be read; `mcu_count` if there is none.
static int64_t next_needed(const jpeg_decoder *decoder, int64_t mcu) {
    box needed = decoder->needed_mcus;
    int64_t row = mcu / decoder->mcus_across, column = mcu % decoder->mcus_across;
    if (row < needed.rows.first || column >= needed.columns.end) {
        row = larger(row + (column >= needed.columns.end), needed.rows.first);
        column = 0;
    }
    if (row >= needed.rows.end)
        return decoder->mcu_count;
    return row * decoder->mcus_across + larger(column, needed.columns.first);
}

// Just beyond the last MCU before `end` that has to be read. There must be one.
static int64_t end_of_needed(const jpeg_decoder *decoder, int64_t end) {
    box needed = decoder->needed_mcus;
    int64_t row = (end - 1) / decoder->mcus_across, column = (end - 1) % decoder->mcus_across;
    if (row >= needed.rows.end || column < needed.columns.first) {
        row = smaller(row - (column < needed.columns.first), needed.rows.end - 1);
        column = decoder->mcus_across;
    }
    return row * decoder->mcus_across + smaller(column + 1, needed.columns.end);
}

// Goes to the last place in the interval, up to the MCU `wanted`, where the stream can be entered.
static void enter_interval(jpeg_decoder *decoder, int64_t interval, int64_t wanted) {
    const jpeg_scan *scan = &decoder->scan;
    int64_t bit = scan->starts[interval];
    decoder->mcu = interval * decoder->interval_mcus;
    memset(decoder->predictions, 0, sizeof decoder->predictions);
    if (scan->entry_points) {
        int64_t skipped = (wanted - decoder->mcu) / scan->spacing;
        int64_t number = interval * divide_up(decoder->mcus_across, scan->spacing) + skipped;
        const uint8_t *entry_point = scan->entry_points + number * SK_ENTRY_POINT_BYTES;
        decoder->mcu += skipped * scan->spacing;
        bit = big_endian(entry_point, 4);
        for (int n = 0; n < 3; n++)
            decoder->predictions[n] = (int16_t)big_endian(entry_point + 4 + 2 * n, 2);
    }
    seek(lane_of(decoder), scan->bytes, bit);
}

static void note_entry_point(jpeg_decoder *decoder) {
    uint8_t *entry_point = decoder->new_entry_points;
    put_big_endian(entry_point, 4, bits_read(lane_of(decoder), decoder->scan.bytes));
    for (int n = 0; n < 3; n++)
        put_big_endian(entry_point + 4 + 2 * n, 2, decoder->predictions[n]);
    decoder->new_entry_points += SK_ENTRY_POINT_BYTES;
}

// Gives the lane its next chunk, if there is one.
static bool advance(jpeg_decoder *decoder) {
    int64_t wanted = decoder->reads_all ? decoder->mcu : next_needed(decoder, decoder->mcu);
    if (wanted >= decoder->mcu_count)
        return false;
    int64_t interval = wanted / decoder->interval_mcus, first = interval * decoder->interval_mcus;
    if (decoder->mcu <= first)
        enter_interval(decoder, interval, wanted);
    int64_t end = smaller(first + decoder->interval_mcus, decoder->mcu_count);
    if (!decoder->reads_all)
        end = end_of_needed(decoder, end);
    if (decoder->new_entry_points) {
        int64_t column = decoder->mcu % decoder->mcus_across, past = column % decoder->new_spacing;
        if (!past)
            note_entry_point(decoder);
        end = decoder->mcu + smaller(decoder->new_spacing - past, decoder->mcus_across - column);
    }
    decoder->chunk_mcus = smaller(end - decoder->mcu, CHUNK_BLOCKS / decoder->mcu_blocks);
    decoder->chunk = begin_chunk(lane_of(decoder), (int)decoder->chunk_mcus * decoder->mcu_blocks);
    return true;
}

static span coarser(span range, int factor) {
    return (span){range.first / factor, divide_up(range.end, factor)};
}

// Returns the size of the table.
static int64_t space_entry_points(jpeg_decoder *decoder, uint8_t *table) {
    int64_t across = decoder->mcus_across, rows = decoder->mcu_count / across;
    int64_t bits = decoder->scan.starts[1];
    decoder->new_entry_points = NULL;
    if (!table || decoder->header.facts.restart_interval || rows < LEAST_ENTERED_ROWS ||
        bits > UINT32_MAX)
        return 0;
    int64_t in_a_row = larger(bits / 8 / rows / SK_BYTES_PER_ENTRY_POINT, 1);
    decoder->new_spacing = larger(divide_up(across, in_a_row), LEAST_SPACING);
    put_big_endian(table, SK_SPACING_BYTES, decoder->new_spacing);
    decoder->new_entry_points = table + SK_SPACING_BYTES;
    return SK_SPACING_BYTES + rows * divide_up(across, decoder->new_spacing) * SK_ENTRY_POINT_BYTES;
}

int64_t start_jpeg(jpeg_decoder *decoder, const picture *target, uint8_t *new_entry_points) {
    memset(decoder->needed_blocks, 0, sizeof decoder->needed_blocks);
    for (int number = 0; number < target->count; number++) {
        box held = target->planes[number].held;
        int side = decoder->block_sides[number];
        decoder->needed_blocks[number] =
            (box){coarser(held.rows, side), coarser(held.columns, side)};
    }
    // Colour has a block for each MCU, and never needs fewer of them than luma does.
    box luma = decoder->needed_blocks[0];
    decoder->needed_mcus = target->count == 3 ? decoder->needed_blocks[1]
                                              : (box){coarser(luma.rows, decoder->luma_down),
                                                      coarser(luma.columns, decoder->luma_across)};
    decoder->target = target;
    int64_t table_bytes = space_entry_points(decoder, new_entry_points);
    decoder->reads_all = decoder->strict || !decoder->scan.ends_image;
    decoder->mcu = 0;
    lane_of(decoder)->saw_bad_code = false;
    advance(decoder);
    return table_bytes;
}

// Turns a component's differences in the chunk into DC coefficients.
ALWAYS_INLINE void predict(jpeg_decoder *decoder, int number, int first_block, int blocks) {
    int16_t prediction = decoder->predictions[number];
    const int64_t stride = 64 * decoder->mcu_blocks, end = decoder->chunk_mcus * stride;
    for (int64_t at = 64 * first_block; at < end; at += stride)
        for (int index = 0; index < blocks; index++) {
            int16_t *coefficient = &decoder->chunk[at + 64 * index];
            *coefficient = prediction = (int16_t)(prediction + *coefficient);
        }
    decoder->predictions[number] = prediction;
}

// Turns those of a component's blocks in the chunk that are needed into samples.
ALWAYS_INLINE void transform(jpeg_decoder *decoder, int number, int first_block, int across,
                             int down) {
    const plane *part = &decoder->target->planes[number];
    const box needed = decoder->needed_blocks[number];
    const int side = decoder->block_sides[number];
    const uint64_t rows = (uint64_t)length_of(needed.rows),
                   columns = (uint64_t)length_of(needed.columns);
    int64_t mcu_row = decoder->mcu / decoder->mcus_across;
    int64_t mcu_column = decoder->mcu % decoder->mcus_across;
    block blocks[CHUNK_BLOCKS];
    int count = 0;
    for (int64_t mcu = 0; mcu < decoder->chunk_mcus; mcu++) {
        int16_t *coefficients = decoder->chunk + 64 * (mcu * decoder->mcu_blocks + first_block);
        for (int index = 0; index < across * down; index++) {
            int64_t row = mcu_row * down + index / across - needed.rows.first;
            int64_t column = mcu_column * across + index % across - needed.columns.first;
            if ((uint64_t)row < rows && (uint64_t)column < columns)
                blocks[count++] = (block){coefficients + 64 * index,
                                          part->samples + side * (row * part->stride + column)};
        }
        if (++mcu_column == decoder->mcus_across) {
            mcu_column = 0;
            mcu_row++;
        }
    }
    decoder->run->inverse_dct(blocks, count, decoder->header.components[number].quantizers, side,
                              part->stride);
}

ALWAYS_INLINE void finish_chunk_of(jpeg_decoder *decoder, int across, int down) {
    const int planes = decoder->target->count;
    predict(decoder, 0, 0, across * down);
    for (int number = 1; number < decoder->header.facts.components; number++)
        predict(decoder, number, across * down + number - 1, 1);
    if (next_needed(decoder, decoder->mcu) >= decoder->mcu + decoder->chunk_mcus)
        return;
    transform(decoder, 0, 0, across, down);
    for (int number = 1; number < planes; number++)
        transform(decoder, number, across * down + number - 1, 1, 1);
}

static void finish_chunk(jpeg_decoder *decoder) {
    if (decoder->mcu_blocks == 6) // 4:2:0 is most photos, and gets loops of a known length
        finish_chunk_of(decoder, 2, 2);
    else if (decoder->luma_across == 2)
        finish_chunk_of(decoder, 2, 1);
    else
        finish_chunk_of(decoder, 1, decoder->luma_down);
}

// Whether the chunk has stayed within its restart interval, and if it was the last, filled it.
static sk_status check_chunk(jpeg_decoder *decoder) {
    const lane *reader = lane_of(decoder);
    int64_t interval = decoder->mcu / decoder->interval_mcus;
    int64_t end = smaller((interval + 1) * decoder->interval_mcus, decoder->mcu_count);
    int64_t bits_left = decoder->scan.starts[interval + 1] - bits_read(reader, decoder->scan.bytes);
    int64_t stray_bytes = decoder->mcu + decoder->chunk_mcus == end ? bits_left / 8 : 0;
    if (bits_left < 0 || stray_bytes > MOST_STRAY_BYTES)
        return SK_DAMAGED;
    // libjpeg can overlook a bad code too. The rest of the stream shows whether it is out of step.
    decoder->reads_all |= reader->saw_bad_code;
    bool odd = stray_bytes || reader->saw_bad_code || !decoder->scan.ends_image;
    return odd && decoder->strict ? SK_UNSUPPORTED : SK_OK;
}

bool continue_jpeg(jpeg_decoder *decoder, sk_status *status) {
    if ((*status = check_chunk(decoder)) != SK_OK)
        return false;
    finish_chunk(decoder);
    decoder->mcu += decoder->chunk_mcus;
    return advance(decoder);
}
