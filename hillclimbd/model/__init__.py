"""The types that both wings share: settings, problems, events and steps."""
