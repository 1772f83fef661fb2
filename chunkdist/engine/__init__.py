"""Pass 2: which pairs (schedules), what to keep (reducers) and where it goes (sinks)."""
