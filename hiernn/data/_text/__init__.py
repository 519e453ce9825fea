"""Long plain text, for next-token training: one stream of tokens, read through windows."""
