"""What states emit: the kinds that a user names, and the channels that bind them to data."""
