"""From files, as people save them, to texts, lists and tables."""
