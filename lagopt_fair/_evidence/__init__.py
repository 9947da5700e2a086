"""What z tells of the groups: probes that find it, and a certificate that bounds it."""
