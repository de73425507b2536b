"""What serves torch alone: its worker processes and its tensors."""
