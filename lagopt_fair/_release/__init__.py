"""A fitted encoder, and the files made from it: the release, the stored encoder and the report."""
