"""The commands of `fairaa`, one in each file."""
