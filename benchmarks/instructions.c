// Checks and draws the crops on standard input, as a loader's worker would, on the code path that
// is named by its number. The input is the number of images, their rows, those of their crops, and
// then their records' payloads. Addresses in the rows count from the first payload and the first
// output.
#include <stdio.h>
#include <stdlib.h>

#include "kernel.h"

static void *take(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory || fread(memory, 1, bytes, stdin) != bytes)
        exit(2);
    return memory;
}

int main(int argc, char **argv) {
    const int path = sk_initialize();
    if (argc != 2 || atoi(argv[1]) != path)
        return 2;
    const int64_t count = *(int64_t *)take(sizeof count);
    sk_image *images = take((size_t)count * sizeof *images);
    sk_crop *crops = take((size_t)count * sizeof *crops);
    const sk_image *last = &images[count - 1];
    const uint8_t *payloads = take((uintptr_t)last->data + (size_t)last->image_bytes);
    void *outputs = malloc((size_t)(count * crops->output_height * crops->output_width * 3));
    sk_workspace *workspace = sk_new_workspace(path);
    if (!outputs || !workspace)
        return 2;
    for (sk_image *image = images; image <= last; image++) {
        image->data = payloads + (uintptr_t)image->data;
        sk_crc32c(path, 0, image->data - image->head_bytes, image->head_bytes + image->image_bytes);
    }
    sk_options options = {.channels = 3, .crops_per_image = 1};
    return sk_render(workspace, &options, images, crops, count, (uintptr_t)outputs).failed > 0;
}
