"""The playground's panes. `keys.PANES` lists them."""
