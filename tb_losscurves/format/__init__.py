"""What the writer and the readers agree on: names, the journal, framing and the monitor."""
