// Feeds the fuzz target from standard input, where each input follows its length (4 bytes).
// Prints how many there were, and how many of them could be drawn.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);
extern long inputs_drawn;

int main(void) {
    long count = 0;
    for (uint32_t size; fread(&size, sizeof size, 1, stdin); count++) {
        uint8_t *input = malloc(size);
        if (fread(input, 1, size, stdin) != size)
            return 1;
        LLVMFuzzerTestOneInput(input, size);
        free(input);
    }
    printf("%ld %ld\n", count, inputs_drawn);
    return 0;
}
