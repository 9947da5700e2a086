"""What z tells of the groups, as found by probes that know nothing of training."""
