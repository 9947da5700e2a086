"""Tables on disk and in memory: reading, sampling and writing them, and what a cell or an id means."""
