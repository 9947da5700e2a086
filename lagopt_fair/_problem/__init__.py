"""From the user's settings and a table sample to a problem spec, which any form of z can solve."""
