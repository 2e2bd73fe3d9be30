// Runs the kernel on any bytes, and aborts if it breaks a promise. The sanitizers watch the rest.
// An input is a few bytes of choices, and then an image.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

enum { MOST_OPERATIONS = 4, CHOICE_BYTES = 16 * (1 + MOST_OPERATIONS), COPIES = 2 };

long inputs_drawn; // without a fault

#define REQUIRE(condition)                                                                         \
    do                                                                                             \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "Not so: %s\n", #condition);                                           \
            abort();                                                                               \
        }                                                                                          \
    while (0)

typedef struct {
    int64_t status;
    uint8_t *pixels;
} result;

static sk_workspace *workspaces[2];

static size_t output_bytes(const sk_crop *crop, const sk_options *options) {
    return (size_t)(crop->output_height * crop->output_width * options->channels);
}

// Draws the crop in several lanes at once, into outputs of exactly their size.
static result draw(int path, sk_options options, sk_image image, sk_crop crop) {
    sk_image images[COPIES];
    sk_crop crops[COPIES];
    uint8_t *outputs[COPIES];
    size_t bytes = output_bytes(&crop, &options);
    for (int n = 0; n < COPIES; n++) {
        images[n] = image;
        crops[n] = crop;
        crops[n].output = (uintptr_t)(outputs[n] = memset(malloc(bytes), n, bytes));
    }
    sk_render(workspaces[path], &options, images, crops, COPIES, 0);
    for (int n = 1; n < COPIES; n++) {
        REQUIRE(images[n].status == images[0].status);
        REQUIRE(images[0].status != SK_OK || !memcmp(outputs[n], outputs[0], bytes));
        free(outputs[n]);
    }
    return (result){images[0].status, outputs[0]};
}

static sk_image choose_image(const uint8_t *choices, const uint8_t *data, int64_t size,
                             int64_t channels) {
    sk_image image = {.data = data, .image_bytes = size, .shrink = 1 << (choices[1] & 3)};
    sk_header header;
    if (choices[1] % 32 >= 4 && sk_read_header(data, size, &header)) {
        image.height = header.height;
        image.width = header.width;
    } else if (choices[1] & 32) {
        image.encoding = SK_PIXELS;
        int64_t columns = 1 + choices[2] * (choices[3] % 16), rows = size / channels / columns;
        image.width = columns * image.shrink - choices[3] % image.shrink;
        image.height = rows * image.shrink - choices[2] % image.shrink;
        image.data += size - (image.image_bytes = rows * columns * channels);
    } else {
        image.height = choices[2];
        image.width = choices[3];
    }
    return image;
}

static uint32_t write_checked(FILE *file, const void *data, int64_t size) {
    uint32_t crc = sk_crc32c(SK_PORTABLE, 0, data, size);
    crc = (crc >> 15 | crc << 17) + 0xA282EAD8;
    fwrite(data, 1, (size_t)size, file);
    fwrite(&crc, sizeof crc, 1, file);
    return crc;
}

// Moves the image into a record of a file, which it then describes rightly or nearly so.
static void move_to_file(sk_image *image, uint8_t choice) {
    static FILE *file;
    static char path[32];
    if (!file)
        snprintf(path, sizeof path, "/dev/fd/%d", fileno(file = tmpfile()));
    rewind(file);
    write_checked(file, &image->image_bytes, sizeof image->image_bytes);
    image->identity = write_checked(file, image->data, image->image_bytes);
    REQUIRE(!fflush(file));
    image->data = NULL;
    image->path = path;
    image->identity += (choice == 7) + (choice >= 8 && choice < 16) * SK_BY_ID;
    image->length = image->image_bytes + 16 + (choice == 1) - (choice == 2);
    image->offset = (choice == 3) - (choice == 4);
    image->image_bytes += (choice == 5) - (choice == 6);
}

// Mostly within the image, and sometimes just beyond it.
static void choose_span(const uint8_t *choices, int64_t side, int64_t *start, int64_t *length) {
    *start = side * choices[0] / 255;
    *length = 1 + (side - *start + 1) * choices[1] / 255;
}

static sk_crop choose_crop(const uint8_t *choices, const sk_image *image) {
    sk_crop crop = {.target_top = choices[10] & 1, .target_left = choices[10] >> 1 & 3};
    choose_span(choices + 4, image->height, &crop.top, &crop.height);
    choose_span(choices + 6, image->width, &crop.left, &crop.width);
    crop.target_height = 1 + choices[8] % 40;
    crop.target_width = 1 + choices[9] % 80;
    crop.output_height = crop.target_top + crop.target_height;
    crop.output_width = crop.target_left + crop.target_width + (choices[10] >> 3 & 1);
    crop.flip = choices[10] >> 4 & 1;
    return crop;
}

// Mostly possible, and sometimes just beyond that. Each takes 16 bytes of choices.
static int64_t choose_operations(const uint8_t *choices, const sk_crop *crop,
                                 sk_operation *operations) {
    int64_t count = choices[15] % (MOST_OPERATIONS + 1);
    for (int64_t n = 0; n < count; n++) {
        const uint8_t *bytes = choices + 16 * (n + 1);
        int64_t kind = bytes[0] % 64 == 63 ? 99 : bytes[0] % (SK_ERASE + 1);
        int64_t *values = operations[n].arguments;
        operations[n].kind = kind;
        for (int place = 0; place < 7; place++)
            values[place] = bytes[1 + 2 * place] << 8 | bytes[2 + 2 * place];
        if (kind <= SK_SHARPNESS) {
            values[0] *= 1 + bytes[3] % 101;
        } else if (kind == SK_POSTERIZE || kind == SK_SOLARIZE) {
            values[0] %= kind == SK_POSTERIZE ? 10 : 258;
        } else if (kind == SK_WARP_NEAREST || kind == SK_WARP_BILINEAR) {
            for (int place = 0; place < 6; place++)
                values[place] =
                    (values[place] - 32768) *
                    ((int64_t)1 << (bytes[13] < 32 ? bytes[13] + 1 : 10 + place % 3 * 2));
            if (bytes[14] & 1)
                values[0] = 1 << SK_WARP_BITS, values[3] = 0;
        } else if (kind == SK_BLUR) {
            values[0] = (values[0] + 1) << 14, values[1] %= 129, values[2] %= 129;
        } else if (kind == SK_ERASE) {
            values[0] %= crop->output_height + 1, values[1] %= crop->output_width + 1;
            values[2] %= crop->output_height - values[0] + 1 + (bytes[13] < 8);
            values[3] %= crop->output_width - values[1] + 1 + (bytes[14] < 8);
            values[5] *= bytes[13] & 1;
        }
    }
    return count;
}

// The same crop of a mask, which holds no value but its own and that for what is outside.
static void draw_mask(const uint8_t *choices, const uint8_t *data, int64_t size, sk_crop crop) {
    sk_mask mask = {.width = 1 + choices[2] * (choices[3] % 4)};
    mask.rows = size / (mask.width + 1);
    mask.height = mask.rows + choices[13] % 3;
    mask.data = data + size - mask.rows * (mask.width + 1);
    choose_span(choices + 4, mask.height, &crop.top, &crop.height);
    choose_span(choices + 6, mask.width, &crop.left, &crop.width);
    size_t bytes = (size_t)(crop.output_height * crop.output_width);
    uint8_t *output = malloc(bytes), is_known[256] = {[SK_OUTSIDE] = 1};
    for (int64_t n = 0; n < size; n++)
        is_known[data[n]] = 1;
    if (sk_draw_masks(&mask, &crop, 1, 1, (uintptr_t)output) == SK_OK)
        for (size_t n = 0; n < bytes; n++)
            REQUIRE(is_known[output[n]]);
    free(output);
}

int LLVMFuzzerTestOneInput(const uint8_t *choices, size_t input_bytes) {
    if (!workspaces[0]) {
        workspaces[1] = sk_new_workspace(sk_initialize());
        workspaces[0] = sk_new_workspace(SK_PORTABLE);
    }
    if (input_bytes < CHOICE_BYTES)
        return 0;
    const uint8_t *data = choices + CHOICE_BYTES;
    int64_t size = (int64_t)input_bytes - CHOICE_BYTES, cache_bytes = 1 << 24;
    int64_t offset = (int8_t)choices[11], length = size - (int8_t)choices[12];
    REQUIRE(sk_crc32c(SK_PORTABLE, 1, data, size) == sk_crc32c(SK_AVX2, 1, data, size));
    sk_check_records(SK_AVX2, data, size, &offset, &length, &(int64_t){SK_BY_ID}, 1);

    sk_options options = {.channels = choices[0] & 1 ? 1 : 3,
                          .filter = choices[0] >> 1 & 1,
                          .crops_per_image = 1,
                          .strict = choices[0] >> 2 & 1,
                          .cache_bytes = &cache_bytes};
    sk_image image = choose_image(choices, data, size, options.channels);
    sk_crop crop = choose_crop(choices, &image);
    sk_operation operations[MOST_OPERATIONS];
    crop.operations = operations;
    crop.operation_count = choose_operations(choices, &crop, operations);
    draw_mask(choices, data, size, crop);
    if (choices[13] % 4 == 0)
        move_to_file(&image, choices[14] % 32);
    sk_header header;
    if (options.strict && sk_read_header(data, size, &header))
        image.entry_points = malloc((size_t)(header.height + 7) / 8 * SK_ENTRY_POINT_BYTES);
    result part = draw(1, options, image, crop), other;
    if (choices[0] & 8) {
        other = draw(0, options, image, crop);
        REQUIRE(other.status == part.status);
    } else { // all of it, by way of the cache
        void *slot = NULL;
        image.slot = &slot;
        other = draw(1, options, image, crop);
        REQUIRE(other.status != SK_OK || part.status == SK_OK);
        REQUIRE((slot != NULL) == (cache_bytes < 1 << 24));
        sk_free_slots(&slot, 1);
    }
    REQUIRE(other.status != SK_OK ||
            !memcmp(part.pixels, other.pixels, output_bytes(&crop, &options)));
    free(image.entry_points);
    free(part.pixels);
    free(other.pixels);
    inputs_drawn += part.status == SK_OK;
    return 0;
}
