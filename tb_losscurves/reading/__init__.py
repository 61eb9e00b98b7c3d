"""Reading event files and sample files."""
