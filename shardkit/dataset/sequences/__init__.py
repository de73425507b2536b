"""Documents of tokens as rows of one length, planned from the lengths in the index."""
