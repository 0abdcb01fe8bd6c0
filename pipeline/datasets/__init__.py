"""Users' files, turned into records. No torch."""
