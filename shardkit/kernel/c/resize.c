#include "resize.h"

// Positions have 32 fractional bits. Nothing here may depend on the CPU, so there is no libm.
#define ONE ((int64_t)1 << 32)

enum { TABLE_BITS = 11, LANCZOS_LOBES = 3, UNIT = 1 << WEIGHT_BITS };

// A filter's weight by distance.
typedef struct {
    int radius;
    int16_t weights[(LANCZOS_LOBES << TABLE_BITS) + 1];
} shape;

static shape lanczos = {.radius = LANCZOS_LOBES}, cubic = {.radius = 2};

// sin(πx) / πx, by its power series.
static double sinc(double x) {
    double angle = 3.14159265358979323846 * x, term = 1, sum = 1;
    for (int n = 1; n < 30; n++)
        sum += term *= -angle * angle / (2 * n * (2 * n + 1));
    return sum;
}

static int16_t to_weight(double value) {
    return (int16_t)(value * (double)UNIT + (value < 0 ? -0.5 : 0.5));
}

void initialize_resize(void) {
    for (int index = 0; index < LANCZOS_LOBES << TABLE_BITS; index++) {
        double x = (double)index / (1 << TABLE_BITS);
        lanczos.weights[index] = to_weight(sinc(x) * sinc(x / (double)LANCZOS_LOBES));
        if (x < 2) // Catmull-Rom
            cubic.weights[index] =
                to_weight(x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2);
    }
}

// One direction of a resize. Inputs count from the first that may be used.
typedef struct {
    int64_t inputs, outputs;
    int64_t first_centre, spacing; // of the outputs; the centre of input 0 is at 0
} axis;

// With a `planar_step`, an output covers that many of the target's pixels, whose number is made
// even.
static axis axis_of(span pixels, span samples, int step, int64_t target, int planar_step) {
    int64_t spacing = length_of(pixels) * ONE / (target * step) * larger(planar_step, 1);
    int64_t edge = pixels.first * (ONE / step) - samples.first * ONE;
    int64_t outputs = planar_step ? round_up(target, 2) / planar_step : target;
    return (axis){length_of(samples), outputs, edge + spacing / 2 - ONE / 2, spacing};
}

static void interpolate(const axis *along, int64_t unit, int64_t centre, int32_t *first,
                        int16_t *weights) {
    centre = clamp(centre, 0, (along->inputs - 1) * ONE);
    *first = (int32_t)(centre >> 32);
    weights[1] = (int16_t)(((centre & (ONE - 1)) * unit + ONE / 2) >> 32);
    weights[0] = (int16_t)(unit - weights[1]);
}

// The shape, stretched by `stretch` so that no input is skipped, and cut off at the edges.
typedef struct {
    const shape *form;
    int64_t reach;       // either side of a centre
    int64_t table_scale; // from a distance in 16 fractional bits to an index in 40
    int64_t taps;
} window;

static inline int64_t weight_at(const window *kernel, int64_t distance) {
    int64_t index = ((llabs(distance) >> 16) * kernel->table_scale + (ONE << 8) / 2) >> 40;
    return kernel->form->weights[smaller(index, LANCZOS_LOBES << TABLE_BITS)];
}

static void convolve(const axis *along, const window *kernel, int64_t unit, int64_t centre,
                     int32_t *first, int16_t *weights) {
    centre = clamp(centre, -ONE / 2, along->inputs * ONE - ONE / 2);
    int64_t start = ((centre - kernel->reach) >> 32) + 1;
    *first = (int32_t)(start = clamp(start, 0, along->inputs - kernel->taps));
    int64_t total = 0;
    for (int64_t tap = 0; tap < kernel->taps; tap++)
        total += weights[tap] = (int16_t)weight_at(kernel, (start + tap) * ONE - centre);
    // Rounding the running sum makes the weights add up to exactly 1, however many there are.
    int64_t scale = (unit << 44) / total, sum = 0, given = 0;
    for (int64_t tap = 0; tap < kernel->taps; tap++) {
        sum += weights[tap];
        int64_t due = (sum * scale + ((int64_t)1 << 43)) >> 44;
        weights[tap] = (int16_t)(due - given);
        given = due;
    }
}

static bool make_filter(filter *made, buffer *memory, const axis *along, int kind, bool horizontal,
                        bool flip) {
    bool linear = kind == SK_FAST && along->spacing <= ONE;
    int64_t stretch = larger(along->spacing, ONE);
    window kernel = {.form = kind == SK_LANCZOS ? &lanczos : &cubic};
    kernel.reach = kernel.form->radius * stretch;
    kernel.table_scale = ((int64_t)1 << (TABLE_BITS + 40)) / (stretch >> 16);
    kernel.taps = linear ? 2 : smaller(divide_up(2 * kernel.reach, ONE), along->inputs);

    made->wide = horizontal && along->spacing > 4 * ONE;
    made->taps = round_up(kernel.taps, made->wide ? WIDE_TAPS : 2);
    made->outputs = horizontal ? round_up(along->outputs, LINE_MULTIPLE) : along->outputs;
    int64_t unit = !horizontal && made->taps <= MOST_SHORT_TAPS ? 1 << SHORT_WEIGHT_BITS : UNIT;
    size_t firsts_bytes = (size_t)made->outputs * sizeof(int32_t);
    size_t weights_bytes = (size_t)(made->outputs * made->taps) * sizeof(int16_t);
    if (!(made->firsts = reserve(memory, firsts_bytes + weights_bytes)))
        return false;
    made->weights = memset(made->firsts + made->outputs, 0, weights_bytes);
    for (int64_t output = 0; output < along->outputs; output++) {
        int64_t centre = along->first_centre + output * along->spacing;
        int64_t place = flip ? along->outputs - 1 - output : output;
        if (linear)
            interpolate(along, unit, centre, &made->firsts[place],
                        &made->weights[place * made->taps]);
        else
            convolve(along, &kernel, unit, centre, &made->firsts[place],
                     &made->weights[place * made->taps]);
    }
    for (int64_t padding = along->outputs; padding < made->outputs; padding++)
        made->firsts[padding] = made->firsts[along->outputs - 1];
    return true;
}

// A plane that has been resized along its rows, and the filter that is left to apply down them.
typedef struct {
    filter columns, rows;
    int16_t *between;
} half_resized;

static bool resize_rows(resizer *scratch, const routines *run, const picture *image, int number,
                        const sk_crop *crop, const sk_options *options, half_resized results[3]) {
    const plane *part = &image->planes[number];
    half_resized *result = &results[number];
    box pixels = box_of(crop), samples = samples_for(image, part, pixels);
    const int kind = (int)options->filter, planar_step = !options->planar ? 0 : number ? 2 : 1;
    if (number == 2 || (number && !planar_step && part->step_x == part[-1].step_x &&
                        part->step_y == part[-1].step_y)) {
        *result = result[-1];
    } else {
        axis across =
            axis_of(pixels.columns, samples.columns, part->step_x, crop->target_width, planar_step);
        axis down =
            axis_of(pixels.rows, samples.rows, part->step_y, crop->target_height, planar_step);
        buffer *memory = scratch->for_filters[number > 0];
        if (!make_filter(&result->columns, &memory[0], &across, kind, true, crop->flip) ||
            !make_filter(&result->rows, &memory[1], &down, kind, false, false))
            return false;
    }
    int64_t rows = length_of(samples.rows), width = result->columns.outputs;
    // One row more, for a last tap that only makes their number even.
    size_t bytes = (size_t)((rows + 1) * width) * sizeof(int16_t);
    if (!(result->between = reserve(&scratch->for_between[number], bytes)))
        return false;
    memset(result->between + rows * width, 0, (size_t)width * sizeof(int16_t));
    const uint8_t *corner = part->samples +
                            (samples.rows.first - part->held.rows.first) * part->stride +
                            (samples.columns.first - part->held.columns.first);
    run->filter_rows(corner, part->stride, rows, &result->columns, result->between);
    return true;
}

// To whole levels, as libjpeg has it, so that a plain decode is that of other programs.
static void round_colour(int16_t *lines, int64_t count) {
    for (int64_t x = 0; x < count; x++)
        lines[x] = (int16_t)((lines[x] + (1 << (LINE_BITS - 1))) & -(1 << LINE_BITS));
}

static void blend_row(const routines *run, const half_resized *part, int64_t row, int16_t *line) {
    const int64_t width = part->columns.outputs, taps = part->rows.taps;
    run->blend_rows(part->between + part->rows.firsts[row] * width, width,
                    part->rows.weights + row * taps, taps, line);
}

static void write_planes(const routines *run, const half_resized planes[], int count,
                         const sk_crop *crop, int16_t *line, uint8_t *output) {
    const int64_t height = round_up(crop->target_height, 2),
                  width = round_up(crop->target_width, 2);
    if (count == 1)
        memset(output + height * width, 128, (size_t)(height * width / 2));
    for (int number = 0; number < count; number++)
        for (int64_t row = 0, step = number ? 2 : 1; row < height / step; row++) {
            blend_row(run, &planes[number], row, line);
            run->write_grey(line, width / step, output);
            output += width / step;
        }
}

sk_status draw_crop(resizer *scratch, const routines *run, const picture *image,
                    const sk_crop *crop, const sk_options *options, uint8_t *output) {
    half_resized planes[3];
    for (int number = 0; number < image->count; number++)
        if (!resize_rows(scratch, run, image, number, crop, options, planes))
            return SK_NO_MEMORY;
    int64_t width = round_up(crop->target_width, LINE_MULTIPLE);
    int16_t *memory = reserve(&scratch->for_lines, (size_t)(3 * width) * sizeof(int16_t));
    if (!memory)
        return SK_NO_MEMORY;
    if (options->planar) {
        write_planes(run, planes, image->count, crop, memory, output);
        return SK_OK;
    }
    const int16_t *lines[3];
    for (int number = 0; number < 3; number++)
        lines[number] = memory + (number % image->count) * width;

    int64_t stride = crop->output_width * options->channels;
    if (crop->target_height < crop->output_height || crop->target_width < crop->output_width)
        memset(output, 0, (size_t)(crop->output_height * stride));
    uint8_t *corner = output + crop->target_top * stride + crop->target_left * options->channels;
    for (int64_t row = 0; row < crop->target_height; row++) {
        for (int number = 0; number < image->count; number++)
            blend_row(run, &planes[number], row, memory + number * width);
        if (image->ycbcr && crop->target_height == crop->height &&
            crop->target_width == crop->width)
            round_colour(memory + width, 2 * width);
        if (options->channels == 1)
            run->write_grey(lines[0], crop->target_width, corner + row * stride);
        else
            run->write_rgb(lines, image->ycbcr, crop->target_width, corner + row * stride);
    }
    return SK_OK;
}

void trim_resizer(resizer *scratch, size_t keep_bytes) {
    for (int number = 0; number < 4; number++)
        trim(&scratch->for_filters[number / 2][number % 2], keep_bytes);
    for (int number = 0; number < 3; number++)
        trim(&scratch->for_between[number], keep_bytes);
    trim(&scratch->for_lines, keep_bytes);
}
