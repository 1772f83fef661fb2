"""Pass 1: from a verb's request to a frozen, complete job."""
