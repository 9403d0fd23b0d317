"""The types that the processes share: settings, problems, events and steps."""
