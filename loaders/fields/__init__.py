"""The batch keys besides images and single numbers, a module for each kind of field."""
