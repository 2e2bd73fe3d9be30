"""The kinds of field that a record can have, a module for each."""
