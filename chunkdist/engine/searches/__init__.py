"""The tile loop as a search: each query against all of the corpus, its group, or what is near."""
