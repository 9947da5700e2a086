"""report.html: the verdict of a fit, for someone who has to sign it off."""
