"""How data is understood: its layout, inferred from the source, and what is fitted on training samples."""
