"""The answers behind each view. A route is a function from checked parameters to a JSON object."""
