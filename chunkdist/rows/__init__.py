"""An input as the engine sees it: rows of numbers in partitions, wherever those are."""
