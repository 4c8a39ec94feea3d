"""For each resource kind: how its rows become documents, and which operations store a document."""
