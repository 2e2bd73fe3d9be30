// Feeds the fuzz target from standard input, where each input follows its length (4 bytes).
// Prints how many there were, how many could be drawn, a checksum of the results and the code path.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);
extern int best_path;
extern long inputs_drawn;
extern uint32_t results_checksum;

int main(void) {
    long count = 0;
    for (uint32_t size; fread(&size, sizeof size, 1, stdin); count++) {
        uint8_t *input = malloc(size);
        if (fread(input, 1, size, stdin) != size)
            return 1;
        LLVMFuzzerTestOneInput(input, size);
        free(input);
    }
    printf("%ld %ld %u %d\n", count, inputs_drawn, results_checksum, best_path);
    return 0;
}
