"""Windows of any size, cut from scenes that are stored once, in tiles."""
