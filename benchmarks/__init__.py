"""Side-by-side timings. Run them with `make bench`, or some with `make bench ONLY="writing reading"`."""
