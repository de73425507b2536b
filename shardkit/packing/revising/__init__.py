"""What makes a dataset of format 2: indexing tars, joining fields, and removing samples."""
