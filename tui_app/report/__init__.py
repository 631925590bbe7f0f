"""Reports on runs and on coursework. Each is one HTML file that needs no JavaScript and no network."""
