"""The private account of what each recipient has been given."""
