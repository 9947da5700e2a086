"""Judging a file by all that its recipient can read from it: z, ids, order and earlier files."""
