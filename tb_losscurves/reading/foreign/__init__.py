"""All that is known about how other tools write their logs."""
