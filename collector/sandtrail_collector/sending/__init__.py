"""What all senders share, and the webhook. The larger ones are `export`, `feed` and `fleet`."""
