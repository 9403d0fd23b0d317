"""Starting programs pinned, confined and accounted for."""
