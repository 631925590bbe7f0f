"""The Textual playground."""
