"""Data sets: reading, checking, and turning labels into codes."""
