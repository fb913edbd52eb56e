"""Files: readers and writers, a module for each format, and the archive."""
