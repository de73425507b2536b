"""A soak of rival writers to one dataset."""
