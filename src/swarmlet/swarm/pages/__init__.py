"""Pages: HTML, SVG and JSON documents that agents publish for people."""
