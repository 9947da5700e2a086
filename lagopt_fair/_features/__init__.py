"""From a table's cells to small integer codes: the features, the groups and the label."""
