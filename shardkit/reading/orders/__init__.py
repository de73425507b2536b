"""What a stream can read: a view, a mix or buckets. Each joins its pure plan to its data."""
