"""Image decoding: from files, bytes or arrays to square uint8 arrays."""
