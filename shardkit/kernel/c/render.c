// One call's images, each from its bytes to a picture and from that to its crops. Pixels and cached
// pictures are finished at once. A JPEG takes a lane, and is finished when the lane has read
// enough.
#include <time.h>

#include "augment.h"
#include "jpeg.h"
#include "records.h"
#include "resize.h"

enum {
    MOST_SIDE = 1 << 28,  // keeps positions with 32 fractional bits in range
    KEPT_BYTES = 4 << 20, // in a scratch buffer between calls
};

// An image between its start and its finish.
typedef struct {
    sk_image *image;
    const sk_crop *crops;
    picture partial;   // in `for_samples`
    picture *to_cache; // the whole of it instead, if the cache has room
    buffer for_samples;
    jpeg_decoder decoder;
} job;

struct sk_workspace {
    lanes lanes;
    job jobs[LANE_COUNT];
    const routines *run;
    resizer resizer;
    buffer for_record, for_augmenting;

    // Of the call under way.
    const sk_options *options;
    sk_image *next_image, *end_of_images;
    const sk_crop *next_crops;
    uintptr_t output_base;
    sk_totals totals;
};

static bool has_avx2;

int sk_initialize(void) {
    initialize_portable();
    initialize_huffman();
    initialize_resize();
#ifdef HAS_AVX2_ROUTINES
    has_avx2 = initialize_avx2();
#endif
    return has_avx2 ? SK_AVX2 : SK_PORTABLE;
}

const routines *routines_for(int code_path) {
#ifdef HAS_AVX2_ROUTINES
    if (code_path == SK_AVX2 && has_avx2)
        return &AVX2;
#endif
    (void)code_path;
    return &PORTABLE;
}

sk_workspace *sk_new_workspace(int code_path) {
    buffer memory = {0};
    sk_workspace *workspace = reserve(&memory, sizeof *workspace);
    if (!workspace)
        return NULL;
    memset(workspace, 0, sizeof *workspace);
    workspace->run = routines_for(code_path);
    initialize_lanes(&workspace->lanes);
    for (int number = 0; number < LANE_COUNT; number++)
        workspace->jobs[number].decoder =
            (jpeg_decoder){.run = workspace->run, .all = &workspace->lanes, .lane_number = number};
    return workspace;
}

static void trim_workspace(sk_workspace *workspace, size_t keep_bytes) {
    for (job *work = workspace->jobs; work < workspace->jobs + LANE_COUNT; work++) {
        trim(&work->for_samples, keep_bytes);
        trim(&work->decoder.scan.for_bytes, keep_bytes);
        trim(&work->decoder.scan.for_starts, keep_bytes);
    }
    trim(&workspace->for_record, keep_bytes);
    trim(&workspace->for_augmenting, keep_bytes);
    trim_resizer(&workspace->resizer, keep_bytes);
}

void sk_free_workspace(sk_workspace *workspace) {
    trim_workspace(workspace, 0);
    free(workspace);
}

static bool fits(int64_t start, int64_t length, int64_t side) {
    return side >= 1 && side <= MOST_SIDE && length >= 1 && start >= 0 && start <= side &&
           length <= side - start;
}

// A box may take in all of a shrunk image's last pixel, though that reaches beyond the edge.
static bool crop_fits(const sk_crop *crop, const sk_image *image) {
    return crop->top < image->height && crop->left < image->width &&
           fits(crop->top, crop->height, round_up(image->height, image->shrink)) &&
           fits(crop->left, crop->width, round_up(image->width, image->shrink)) &&
           fits(crop->target_top, crop->target_height, crop->output_height) &&
           fits(crop->target_left, crop->target_width, crop->output_width);
}

static sk_status check_job(const job *work, const sk_options *options) {
    const sk_image *image = work->image;
    if (!fits(0, 1, image->height) || !fits(0, 1, image->width) || image->image_bytes < 0)
        return SK_DAMAGED;
    if (image->shrink < 1 || image->shrink > 8 || 8 % image->shrink)
        return SK_BAD_CROP;
    for (int64_t n = 0; n < options->crops_per_image; n++)
        if (!crop_fits(&work->crops[n], image))
            return SK_BAD_CROP;
    return SK_OK;
}

static span joined(span a, span b) {
    return (span){smaller(a.first, b.first), larger(a.end, b.end)};
}

// Finds memory for the planes that `partial` describes. Null if there is none.
static picture *make_room(job *work, const sk_options *options, const int block_sides[3]) {
    picture *image = &work->partial;
    if (work->image->slot) {
        size_t bytes =
            lay_out_planes(image, (box){{0, image->height}, {0, image->width}}, block_sides);
        if ((work->to_cache = new_cached_picture(image, bytes, options->cache_bytes)))
            return work->to_cache;
    }
    box around = box_of(&work->crops[0]);
    for (int64_t n = 1; n < options->crops_per_image; n++) {
        box other = box_of(&work->crops[n]);
        around = (box){joined(around.rows, other.rows), joined(around.columns, other.columns)};
    }
    uint8_t *memory = reserve(&work->for_samples, lay_out_planes(image, around, block_sides));
    if (!memory)
        return NULL;
    place_planes(image, memory);
    return image;
}

static sk_status take_pixels(sk_workspace *workspace, job *work, const uint8_t *data) {
    picture *image = &work->partial;
    int64_t channels = image->count, stride = divide_up(image->width, image->shrink) * channels;
    if (work->image->image_bytes != divide_up(image->height, image->shrink) * stride)
        return SK_DAMAGED;
    for (int number = 0; number < 3; number++)
        image->planes[number].step_y = image->planes[number].step_x = image->shrink;
    if (!(image = make_room(work, workspace->options, (const int[3]){1, 1, 1})))
        return SK_NO_MEMORY;
    const plane *parts = image->planes;
    box held = parts[0].held;
    for (int64_t row = 0; row < length_of(held.rows); row++) {
        const uint8_t *from =
            data + (held.rows.first + row) * stride + held.columns.first * channels;
        int64_t at = row * parts[0].stride;
        if (channels == 1) {
            memcpy(parts[0].samples + at, from, (size_t)length_of(held.columns));
        } else {
            uint8_t *to[3] = {parts[0].samples + at, parts[1].samples + at, parts[2].samples + at};
            workspace->run->split_rgb(from, length_of(held.columns), to);
        }
    }
    return SK_OK;
}

static sk_status take_jpeg(sk_workspace *workspace, job *work, const uint8_t *data) {
    sk_status status = open_jpeg(&work->decoder, data, work->image->image_bytes,
                                 workspace->options->strict, &work->partial);
    if (status != SK_OK)
        return status;
    const picture *target = make_room(work, workspace->options, work->decoder.block_sides);
    if (!target)
        return SK_NO_MEMORY;
    start_jpeg(&work->decoder, target, work->image->entry_points);
    return SK_OK;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static sk_status take_image(sk_workspace *workspace, job *work) {
    const sk_image *image = work->image;
    const uint8_t *data = image->data;
    if (image->encoding != SK_JPEG && image->encoding != SK_PIXELS)
        return SK_UNSUPPORTED;
    if (!data) {
        int64_t began = nanoseconds();
        sk_status status = read_record(workspace->run, image, &workspace->for_record, &data);
        workspace->totals.read_nanoseconds += nanoseconds() - began;
        if (status != SK_OK)
            return status;
    }
    work->partial = (picture){.height = image->height,
                              .width = image->width,
                              .shrink = (int)image->shrink,
                              .count = (int)workspace->options->channels};
    return (image->encoding == SK_JPEG ? take_jpeg : take_pixels)(workspace, work, data);
}

static sk_status draw_crops(sk_workspace *workspace, const job *work, const picture *image) {
    sk_status status = SK_OK;
    const sk_options *options = workspace->options;
    for (int64_t n = 0; n < options->crops_per_image && status == SK_OK; n++) {
        const sk_crop *crop = &work->crops[n];
        uint8_t *output = (uint8_t *)(workspace->output_base + crop->output);
        status = draw_crop(&workspace->resizer, workspace->run, image, crop, options, output);
        if (status == SK_OK && crop->operation_count > 0) { // while it is in the CPU's cache
            int64_t began = nanoseconds();
            status = augment(&workspace->for_augmenting, workspace->run->augment, crop,
                             options->channels, output);
            workspace->totals.augment_nanoseconds += nanoseconds() - began;
        }
    }
    return status;
}

static void finish(sk_workspace *workspace, job *work, sk_status status) {
    if (status == SK_OK)
        status = draw_crops(workspace, work, work->to_cache ? work->to_cache : &work->partial);
    work->image->status = status;
    void *empty = NULL; // unless another thread has decoded the same image meanwhile
    if (work->to_cache && !(status == SK_OK &&
                            __atomic_compare_exchange_n(work->image->slot, &empty, work->to_cache,
                                                        false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)))
        discard_cached_picture(work->to_cache, workspace->options->cache_bytes);
}

// Returns true if the image now occupies the job's lane. Otherwise it has been finished.
static bool start(sk_workspace *workspace, job *work) {
    sk_image *image = work->image;
    work->to_cache = NULL;
    sk_status status = check_job(work, workspace->options);
    const picture *cached = image->slot ? __atomic_load_n(image->slot, __ATOMIC_ACQUIRE) : NULL;
    if (status == SK_OK && cached) {
        bool same = cached->height == image->height && cached->width == image->width &&
                    cached->shrink == image->shrink;
        image->status = same ? draw_crops(workspace, work, cached) : SK_DAMAGED;
        return false;
    }
    if (status == SK_OK)
        status = take_image(workspace, work);
    if (status == SK_OK && image->encoding == SK_JPEG)
        return true;
    finish(workspace, work, status);
    return false;
}

// Gives a lane the next image that needs one. Returns false if none is left.
static bool fill_lane(sk_workspace *workspace, int number) {
    job *work = &workspace->jobs[number];
    while (workspace->next_image < workspace->end_of_images) {
        work->image = workspace->next_image++;
        work->crops = workspace->next_crops;
        workspace->next_crops += workspace->options->crops_per_image;
        if (start(workspace, work))
            return true;
    }
    make_idle(&workspace->lanes.lanes[number]);
    return false;
}

sk_totals sk_render(sk_workspace *workspace, const sk_options *options, sk_image *images,
                    const sk_crop *crops, int64_t count, uintptr_t output_base) {
    workspace->options = options;
    workspace->next_image = images;
    workspace->end_of_images = images + count;
    workspace->next_crops = crops;
    workspace->output_base = output_base;
    workspace->totals = (sk_totals){0};
    int busy = 0;
    for (int number = 0; number < LANE_COUNT; number++)
        busy += fill_lane(workspace, number);
    while (busy) {
        int number = workspace->run->decode_symbols(&workspace->lanes);
        sk_status status;
        if (!continue_jpeg(&workspace->jobs[number].decoder, &status)) {
            finish(workspace, &workspace->jobs[number], status);
            busy -= !fill_lane(workspace, number);
        }
    }
    trim_workspace(workspace, KEPT_BYTES);
    for (int64_t n = 0; n < count; n++)
        workspace->totals.failed += images[n].status != SK_OK;
    return workspace->totals;
}
