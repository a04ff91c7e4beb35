"""What text alone allows to be deduced: one file for each family of messages, one `@message` for each message."""
