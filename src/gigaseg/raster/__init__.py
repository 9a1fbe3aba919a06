"""Images and maps on disk, read and written by window."""
