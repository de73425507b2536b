"""The one way in which a dataset is published. docs/architecture.md has the protocol."""
