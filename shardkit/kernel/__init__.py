"""The image kernel: C for the work on each pixel and byte, called with the GIL released.

`c/kernel.h` is its interface. `library` loads it, and `compiler` builds it. `checksums` and
`binding` call it for many records or images at once, and `whole_images` for a build's needs.
"""
