"""--labels for images and files: records from a table or JSONL, and masks from a folder."""
