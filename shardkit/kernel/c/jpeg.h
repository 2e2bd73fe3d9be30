// Baseline JPEG: its header (jpeg_header.c), the framing of its scan (jpeg_scan.c), and decoding
// a box of it (jpeg_decode.c). jpeg_rewrite.h turns other JPEGs into these.
#pragma once

#include "picture.h"
#include "routines.h"

enum {
    BASELINE = 0xC0,
    EXTENDED = 0xC1,
    PROGRESSIVE = 0xC2,
    HUFFMAN_TABLES = 0xC4,
    FIRST_RESTART = 0xD0,
    END_OF_IMAGE = 0xD9,
    START_OF_SCAN = 0xDA,
    QUANTIZATION_TABLES = 0xDB,
    RESTART_INTERVAL = 0xDD,
    JFIF = 0xE0,
    EXIF = 0xE1,
    ENTRY_TABLE = 0xEA,
    ADOBE = 0xEE,
    LAST_APPLICATION = 0xEF,
    COMMENT = 0xFE,
};

typedef struct {
    int16_t quantizers[64]; // in rows
    const uint8_t *dc_definition, *ac_definition;
} component;

typedef struct {
    sk_header facts;
    // Whether it is one sequential scan of grey or YCbCr, with nothing that libjpeg would warn of.
    // If not, only `facts` may be used.
    bool supported;
    component components[3];
    // The entry points that shardkit 1.1 put inside a JPEG, after their name.
    segment entry_table;
} jpeg_header;

// Notes where each table of a segment is defined, by its kind and number. False if one is not
// whole.
bool read_huffman_tables(segment part, const uint8_t *found[2][4]);

bool read_jpeg_header(const uint8_t *data, int64_t size, jpeg_header *header);

// A scan's coded bytes, without stuffing and markers.
typedef struct {
    buffer for_bytes, for_starts;
    const uint8_t *bytes;
    int64_t *starts; // the bit at which each interval begins in `bytes`, and then the end
    const uint8_t *entry_points; // if the intervals are rows, and not between restart markers
    int64_t spacing;             // of the entry points within a row, in MCUs
    bool ends_image;             // else the marker after it is not the one that ends the file
} jpeg_scan;

// Copies coded bytes up to the next marker, and returns that; 0 if the data ends first.
int copy_to_marker(const uint8_t **from, const uint8_t *end, uint8_t **to);

sk_status read_jpeg_scan(const uint8_t *data, int64_t size, const jpeg_header *header,
                         int64_t intervals, jpeg_scan *scan);

// Whether the file is the one that its entry points were made for, if it has any.
bool entry_points_hold(const routines *run, const uint8_t *data, int64_t size,
                       const jpeg_header *header);

// Divides a scan of one interval into its rows, by its record's table or else by its own.
sk_status use_entry_points(const jpeg_header *header, segment table, int64_t rows,
                           int64_t mcus_across, jpeg_scan *scan);

// One image on its way through one lane.
typedef struct {
    const routines *run;
    lanes *all;
    int lane_number;

    jpeg_header header;
    jpeg_scan scan;
    int block_sides[3]; // samples that a block of each component becomes
    int64_t mcus_across, mcu_count, interval_mcus;
    int luma_across, luma_down, mcu_blocks;

    const picture *target;
    box needed_blocks[3], needed_mcus;
    uint8_t *new_entry_points; // where to note them, if anywhere
    int64_t new_spacing;
    bool strict;
    bool reads_all; // to check the stream, and not only for the blocks that are needed
    int64_t mcu, chunk_mcus;
    int16_t *chunk;
    int16_t predictions[3];
} jpeg_decoder;

// Reads the header and the framing, and sets the planes' number and steps. `image` has its size
// and `shrink` already, and its `count` is the most planes that are wanted. Neither the file nor
// its record's table of entry points is used afterwards, since the next image may be read over
// them.
sk_status open_jpeg(jpeg_decoder *decoder, segment file, segment entry_points,
                    const sk_options *options, picture *image);

// Readies the lane to decode what the planes of `target` hold. Returns the size of the table that
// `new_entry_points`, which may be null, will receive.
int64_t start_jpeg(jpeg_decoder *decoder, const picture *target, uint8_t *new_entry_points);

// Call it when the lane has ended a chunk. Returns true if it has been given another; otherwise
// the image is finished, with this `status`.
bool continue_jpeg(jpeg_decoder *decoder, sk_status *status);
