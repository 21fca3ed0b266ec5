"""Options and input that several commands share."""
