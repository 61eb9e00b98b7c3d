"""Event files and sample files, written and read. Only this package knows tags and file names."""
